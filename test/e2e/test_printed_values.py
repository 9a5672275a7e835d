"""The types that the native plugin prints itself come out as the server prints them."""

import json
import random
import uuid

import pytest
from observe import delivered, own_headers

LETTERS = "abcdefgh /é€😀\x7f" * 8 + '"\\\n\t\x01\x1f'
SCALARS = [None, True, False, 0, -1.5, 1e30, 1e-30, 10**40]


def random_text(chance):
    return "".join(chance.choices(LETTERS, k=chance.choice([0, 1, 7, 15, 16, 17, 32, 40, 100])))


def random_json(chance, depth):
    kind = chance.randrange(4 if depth < 4 else 2)
    if kind < 2:
        return random_text(chance) if kind else chance.choice(SCALARS)
    items = [random_json(chance, depth + 1) for _ in range(chance.randrange(5))]
    return items if kind == 2 else {random_text(chance): item for item in items}


def random_integer(chance, bits):
    limit = 2 ** (bits - 1)
    return chance.choice([0, -limit, limit - 1, chance.randrange(-limit, limit)])


@pytest.mark.native
@pytest.mark.settings({"pglsn_kafka.decoder": "native"})
def test_jsonb_uuid_and_integers_have_the_servers_text(relay, kafka, topic):
    chance = random.Random(1)
    documents = [json.dumps(random_json(chance, 0)) for _ in range(1000)]
    documents += ["[" * 2000 + "]" * 2000, json.dumps(["long"] * 50_000)]
    relay.sql(f"""
        CREATE TABLE typed (n int, doc jsonb, id uuid, small int, big bigint);
        SELECT pglsn_kafka.add_route('typed', '{topic}', 'doc', 'id',
                                     header_columns => '{{"a": "small", "b": "big"}}')""")
    with relay.connect() as connection, connection.cursor().copy("COPY typed FROM STDIN") as copy:
        for number, document in enumerate(documents):
            key = uuid.UUID(int=chance.getrandbits(128))
            integers = [random_integer(chance, bits) for bits in (32, 64)]
            copy.write_row([number, document, key, *integers])

    texts = [
        tuple(part.decode() for part in (r.value, r.key, *dict(own_headers(r)).values()))
        for r in delivered(relay, kafka)
    ]

    assert texts == relay.sql(
        "SELECT doc::text, id::text, small::text, big::text FROM typed ORDER BY n"
    )
