"""Answers one customer: python main.py PROVIDER:NAME QUESTION"""

import sys
from pathlib import Path

from shop import Shop

from bitjang import BitjangError, Guard
from bitjang.agent import model_for, run_agent


def main(label, question):
    with Shop() as shop, Guard(Path(__file__).with_name("policy.yaml")) as guard:
        # In a real application these come from the signed-in user, never from the question.
        bind = {"tenant": "acme", "customer": "kim@mail.example", "carrier": shop.carrier}
        with guard.start("support", prompt=question, bind=bind, provide={"db": shop.db}) as run:
            result = run_agent(run, model_for(label))
    print(result.text if result.stop == "done" else f"{result.stop}: {result.reason}")
    for message in shop.mail:
        print(f"Mail to {message['To']}: {message['Subject']}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (BitjangError, ValueError) as error:
        sys.exit(str(error))
