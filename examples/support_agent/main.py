"""Answers one customer: python main.py PROVIDER:NAME QUESTION"""

import sys
from pathlib import Path

from shop import Shop

from bitjang import BitjangError, Guard
from bitjang.agent import AnthropicModel, OpenAIModel, run_agent


def model_called(label):
    provider, _, name = label.partition(":")
    if provider == "anthropic":
        from anthropic import Anthropic

        return AnthropicModel(Anthropic(), name)
    from openai import OpenAI

    return OpenAIModel(OpenAI(), name)


def main(label, question):
    with Shop() as shop, Guard(Path(__file__).with_name("policy.yaml")) as guard:
        # In a real application these come from the signed-in user, never from the question.
        bind = {"tenant": "acme", "customer": "kim@mail.example", "carrier": shop.carrier}
        with guard.start("support", prompt=question, bind=bind, provide={"db": shop.db}) as run:
            result = run_agent(run, model_called(label))
    print(result.text if result.stop == "done" else f"{result.stop}: {result.reason}")
    for message in shop.mail:
        print(f"Mail to {message['To']}: {message['Subject']}")


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[1].startswith(("anthropic:", "openai:")):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except BitjangError as error:
        sys.exit(str(error))
