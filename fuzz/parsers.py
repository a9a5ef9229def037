"""Coverage-guided fuzzing of Bitjang's own parsers, against what each one promises.

    python fuzz/parsers.py --seconds 60 [TARGET ...]

Needs atheris, bubblewrap, git and the tests' packages. The targets share the time, and each has
its own process. Nothing is kept between runs: a failure prints its input, which belongs in a test.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from json_mutation import mutated
from targets import TARGETS, hooks, mcp, page, policies, providers, rules, sandbox, values  # noqa: F401

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

# How a sample is written as bytes, and how bytes are read as an input.
TEXT = str.encode, lambda data: data.decode(errors="ignore")
JSON = lambda value: json.dumps(value).encode(), json.loads


def fuzz(name, folder, seconds):
    import atheris

    # Inputs name variables and files, so the target gets a home of its own and no real variable.
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(folder), GIT_CONFIG_NOSYSTEM="1")
    os.chdir(folder)
    prepare, samples = TARGETS[name]
    # Some modules are imported at their first use, so the hook stays for the whole run.
    with atheris.instrument_imports(include=["bitjang"], enable_loader_override=False):
        check, samples = prepare(folder), samples() if callable(samples) else samples
        write, read = {str: TEXT, bytes: (bytes, bytes)}.get(type(samples[0]), JSON)
        corpus = folder / "corpus"
        corpus.mkdir()
        for number, sample in enumerate(samples):
            (corpus / str(number)).write_bytes(write(sample))

        def one_input(data):
            try:
                value = read(data)
            except ValueError:
                return
            try:
                check(value)
            except Exception:
                print(f"input: {read(data)!r}", file=sys.stderr)
                raise

        def mutate_json(data, longest, seed):
            try:
                changed = write(mutated(read(data), samples, random.Random(seed), atheris.Mutate))
            except ValueError:
                changed = write(samples[0])
            return changed if len(changed) <= longest else data

        # What a sample makes Bitjang import is instrumented now, outside the target's time.
        for sample in samples:
            one_input(write(sample))
        longest = max(1024, *(2 * len(write(sample)) for sample in samples))
        flags = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={folder}/"]
        flags += [f"-max_len={longest}", "-len_control=0"]
        options = {"custom_mutator": mutate_json} if (write, read) == JSON else {}
        atheris.Setup([sys.argv[0], str(corpus), *flags], one_input, **options)
        atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", help=f"default: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for all the targets together")
    parser.add_argument("--in-folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if options.in_folder:
        fuzz(names[0], options.in_folder.resolve(), options.seconds)
    failed = False
    for name in names:
        # libFuzzer ends its process without unwinding, so the folder belongs to this one.
        with tempfile.TemporaryDirectory() as folder:
            share = str(max(1, options.seconds // len(names)))
            line = [sys.executable, __file__, name, "--seconds", share, "--in-folder", folder]
            done = subprocess.run(line, capture_output=True, text=True, errors="replace")
        runs = re.search(r"Done (\d+) runs", done.stderr)
        if done.returncode == 0 and runs:
            print(f"{name}: {runs[1]} inputs, nothing found", flush=True)
        else:
            failed = True
            report = (done.stderr + done.stdout).splitlines()
            kept = [line for line in report if not line.startswith(("INFO:", "WARNING:", "#"))]
            print(f"{name}: FAILED", *kept, sep="\n    ", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
