"""Starts the service on loopback."""

import argparse
import os
from pathlib import Path

import uvicorn

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    address = f"127.0.0.1:{options.port}"
    os.environ.setdefault("SERVICE_URL", f"http://{address}")
    os.environ.setdefault("TEAM_CHAT_URL", f"json://{address}/team-chat")
    folder = str(Path(__file__).parent)
    uvicorn.run("app:app", app_dir=folder, host="127.0.0.1", access_log=False, **vars(options))
