"""Changes one part of a JSON value. A changed byte would nearly always leave no JSON at all."""

import copy

ODD = [None, True, False, 0, -1, 0.5, 1e308, 2**64, "", " ", "\0", "\ud800", "*", "$a", [], {}]


def places(value):
    """Each list or object inside `value`, with each of its keys."""
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            yield from places(value[key])


def mutated(value, samples, random, mutate_bytes):
    def other_text(text):
        data = text.encode(errors="replace")
        return mutate_bytes(data, len(data) + 20).decode(errors="ignore")

    top = [value]
    holder, key = random.choice(list(places(top)))
    donor, name = random.choice(list(places(samples)))
    old, borrowed = holder[key], copy.deepcopy(donor[name])
    match random.randrange(8):
        case 0:
            holder[key] = random.choice([*ODD, [old]])
        case 1 if holder is not top:
            del holder[key]
        case 2 if isinstance(holder, dict):
            holder[other_text(key)] = holder.pop(key)
        case 3 if isinstance(holder, dict):
            holder[str(name)] = borrowed
        case 3:
            holder.insert(key, random.choice([borrowed, *holder]))
        case 4 | 5 | 6 if isinstance(old, str):
            holder[key] = other_text(old)
        case _:
            holder[key] = borrowed
    return top[0]
