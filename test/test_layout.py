"""The check of the layout fails on each kind of violation. `make lint` runs these first."""

import subprocess
import sys

import pytest

import layout

SOUND = {
    "common/bytes.h": "#include <stdint.h>",
    "sender/main.c": '#include <librdkafka/rdkafka.h>\n#include "sender/queue.h"',
    "sender/queue.h": '#include "common/bytes.h"',
    "server/compat.c": '#include "server/compat.h"\n#if PG_VERSION_NUM < 150000',
    "server/compat.h": '#include "postgres.h"\n#include "catalog/pg_type.h"',
    "route/a.c": '#include "route/a.h"\n#include "route/b.h"',
    "route/a.h": '#include "server/compat.h"',
    "route/b.c": '#include "route/c.h"',
    "route/b.h": "",
    "route/c.h": "",
    "upstream/choice.c": '#include "upstream/local/a.h"\n#include "upstream/remote/a.h"',
    "upstream/local/a.h": "",
    "upstream/remote/a.h": "",
    "upstream/remote/b.c": '#include "upstream/remote/a.h"',
    "check/remote.c": '#include "upstream/remote/a.h"',
    "main.c": '#include "route/a.h"',
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, layout.__file__, root], capture_output=True, text=True)
    return done.returncode, done.stderr.splitlines()


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, SOUND) == (0, [])


@pytest.mark.parametrize(
    ("file", "text", "complaint"),
    [
        ("server/x.c", '#include "route/b.h"', "route/ comes after server/"),
        ("server/x.c", '# include "../route/b.h"', "route/ comes after server/"),
        ("server/x.c", "#include <route/b.h>", "route/ comes after server/"),
        ("route/b.c", '#include "a.h"', "route/a -> route/b -> route/a"),
        ("route/c.c", '#include "route/a.h"', "route/a -> route/b -> route/c -> route/a"),
        ("common/x.c", '#include "common/hashfn.h"', "common/ uses no server header"),
        ("sender/x.c", "#include <postgres.h>", "sender/ uses no server header"),
        ("sender/x.c", '#include "server/compat.h"', "server/ comes after sender/"),
        ("command/x.c", "#include <postgres.h>", "command/ uses no server header"),
        ("relay/x.c", "#include <librdkafka/rdkafka.h>", "only sender/ uses librdkafka"),
        ("relay/x.c", '#include "sender/queue.h"', "sender/ is a program of its own"),
        ("relay/x.c", "#if PG_VERSION_NUM < 150000", "PG_VERSION_NUM belongs in server/compat"),
        ("relay/x.c", '#include "upstream/remote/a.h"', "upstream/remote/ is reached through"),
        ("upstream/local/x.c", '#include "../remote/a.h"', "upstream/remote/ is reached through"),
        ("check/remote.c", '#include "upstream/local/a.h"', "upstream/local/ is reached through"),
        ("misc/x.c", "", "its folder has no place"),
    ],
)
def test_a_violation_fails(tmp_path, file, text, complaint):
    status, lines = check(tmp_path, SOUND | {file: text})
    assert status == 1 and len(lines) == 1 and complaint in lines[0]
