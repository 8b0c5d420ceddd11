"""A program that works under fork prints the same under spawn once it is fixed."""

import pytest

FIXED = {
    "guard: globals that the child reads stay, with what they are built from": (
        "safe",
        """
        import random
        from launcher import in_child

        print("starting")
        random.seed(3)
        skipped = random.random()
        TABLE = {}
        for word in ["a", "b"]:
            TABLE[word] = random.random()
        in_child(len, [1])

        def lookup(word):
            return TABLE[word]

        in_child(lookup, "b")
        print("done")
        """,
    ),
    "guard: a folder is made once, and what is in it is read by all": (
        "safe",
        """
        import os
        import shutil
        from launcher import in_child

        os.mkdir("data")
        with open("data/words", "w") as file:
            file.write("one two")
        WORDS = open("data/words").read().split()

        def count():
            return len(WORDS)

        in_child(count)
        shutil.rmtree("data")
        """,
    ),
    "guard: an existing one is extended on both sides": (
        "safe",
        """
        from launcher import in_child

        in_child(abs, -1)

        def show(text):
            print(text)

        if __name__ == '__main__':
          show("middle")
        show("end")
        """,
    ),
    "guard: arguments and set-up that children need": (
        "safe",
        """
        import argparse
        import os
        from launcher import in_child

        os.environ["UNIT"] = "cm"
        parser = argparse.ArgumentParser()
        group = parser.add_argument_group("sizes")
        group.add_argument("--scale", default=3)
        args = parser.parse_args()
        args.scale *= 2

        def measure(length):
            return f"{length * args.scale} {os.environ['UNIT']}"

        in_child(measure, 2)
        """,
    ),
    "guard: a global that changes after the last start": (
        "safe",
        """
        from launcher import in_child

        LEVEL = 1

        def level():
            return LEVEL

        in_child(level)
        LEVEL = 2
        print(level())
        """,
    ),
    "guard: the worker's module imports the script back": (
        "safe",
        """
        from launcher import in_child
        import worker

        limit = sum(range(4))
        in_child(worker.clip, 9)
        # file: worker.py
        def clip(value):
            from __main__ import limit

            return min(value, limit)
        """,
    ),
    "guard: a lambda in the same script": (
        "safe",
        """
        import multiprocessing as mp

        for power in (2, 3):
            process = mp.Process(target=lambda: print(2**power))
            process.start()
            process.join()
        """,
    ),
    "guard: an object is filled by its own method, in a loop that also logs": (
        "unsafe",
        """
        import logging
        from launcher import in_child

        log = logging.getLogger("run")

        class Vocabulary:
            def __init__(self):
                self.words = []

            def learn(self, word):
                self.words.append(word)

        def extend(target):
            target.words += ["z"]
            return True

        vocabulary = Vocabulary()
        for word in "ab":
            log.info(word)
            vocabulary.learn(word)
        print(len(vocabulary.words))
        extended = extend(vocabulary)

        def words():
            log.debug("asked")
            return vocabulary.words

        for turn in range(2):
            log.info(turn)
            in_child(words)
        """,
    ),
    "guard: an initializer hands a global over": (
        "safe",
        """
        import multiprocessing as mp

        def share(given):
            global lock
            lock = given

        def work(x):
            with lock:
                return x

        lock = mp.Lock()
        with mp.Pool(1, initializer=share, initargs=(lock,)) as pool:
            print(pool.map(work, [1]))
        """,
    ),
    "first use: an imported module computes a global in a pool": (
        "unsafe",
        """
        import sizes

        if __name__ == "__main__":
            print(sizes.scaled(6))
        # file: sizes.py
        from multiprocessing import Pool

        def lengths():
            with Pool(1) as pool:
                return pool.map(len, ["ab", "abc"])

        LOW, HIGH = lengths()

        def scaled(value):
            return (value - LOW) / HIGH
        """,
    ),
    "lambda: captures, defaults and a local import": (
        "safe",
        """
        from launcher import in_child

        def main(offset):
            import math
            partial = "taken"
            for k in (1, 2):
                in_child(lambda x, y=10, k=k: math.floor(x * k + y + offset), 1.5)
            in_child(lambda *rest, **options: (rest, options, offset, partial), 1, 2)

        if __name__ == "__main__":
            main(100)
        """,
    ),
    "lambda: captures what only the guard has": (
        "safe",
        """
        from launcher import in_child

        if __name__ == "__main__":
            scale = 3
            in_child(
                lambda x: x * scale  # first term
                + 1,
                2,
            )
        """,
    ),
    "lambda: reads globals that the parent fills": (
        "safe",
        """
        from launcher import in_child

        TABLE = {}
        SCALE = 1

        def main():
            global SCALE
            SCALE = 5
            TABLE["a"] = 2
            in_child(lambda key: TABLE[key] * SCALE, "a")

        if __name__ == "__main__":
            main()
        """,
    ),
    "lambda and function: take an attribute of a self that cannot be pickled": (
        "safe",
        """
        import threading
        from launcher import in_child

        class Scaler:
            def __init__(self, factor):
                self.lock = threading.Lock()
                self.factor = factor

            def run(self):
                def add(x):
                    return x + self.factor

                in_child(add, 2)
                in_child(lambda x: x * self.factor, 2)

        if __name__ == "__main__":
            Scaler(4).run()
        """,
    ),
    "lambda: sees later changes to self": (
        "safe",
        """
        from launcher import in_child

        class Schedule:
            def __init__(self):
                self.step = 0
                self.rate = lambda: 1 / (1 + self.step)

        if __name__ == "__main__":
            schedule = Schedule()
            schedule.step = 3
            in_child(schedule.rate)
        """,
    ),
    "lambda: named at module level, and nested": (
        "safe",
        """
        from collections import defaultdict
        from launcher import in_child

        double = lambda x: 2 * x

        def peek(table):
            return table["a"]["b"]

        def main(start):
            in_child(double, 4)
            in_child(peek, defaultdict(lambda: defaultdict(lambda: start)))

        if __name__ == "__main__":
            main(7)
        """,
    ),
    "lambda: its name must not shadow one in a file that imports everything": (
        "safe",
        """
        from launcher import in_child

        def transform(x):
            return "main's own"

        from steps import *

        if __name__ == "__main__":
            in_child(build(), 1)
            print(transform(0))
        # file: steps.py
        def build():
            transform = lambda x: x + 1
            return transform
        """,
    ),
    "function: a clash, a helper, recursion and a local import": (
        "safe",
        '''
        from launcher import in_child

        def work():
            return "the global one"

        def main(base):
            import json

            def pad(text):
                return text + """
            end"""

            # Counts down.
            def work(n):
                return work(n - 1) if n else pad(json.dumps(base))

            in_child(work, 2)
            print(work(0))

        if __name__ == "__main__":
            main([1])
            print(work())
        ''',
    ),
    "function: held by the object that it captures": (
        "safe",
        """
        from launcher import in_child

        class Schedule:
            def __init__(self, first):
                def rate(step=1):
                    return first / (step + self.warmup)

                self.warmup = 1
                self.rate = rate
                print(rate(3))

        if __name__ == "__main__":
            in_child(Schedule(8).rate)
        """,
    ),
    "function: one for each branch": (
        "safe",
        """
        from launcher import in_child

        def pick(kind, size):
            if kind == "grow":
                def resize(x):
                    return x * size
            else:
                def resize(x):
                    return x
            return resize

        if __name__ == "__main__":
            in_child(pick("grow", 3), 2)
            in_child(pick("keep", 3), 2)
        """,
    ),
    "function: a helper that captures, and a variable bound after the def": (
        "safe",
        """
        from launcher import in_child

        class Runner:
            def start(self, low):
                def shift(x):
                    return x - low

                def scale(x, owner: "Runner" = None) -> float:
                    return shift(x) / high

                high = 4
                in_child(scale, 10)

        if __name__ == "__main__":
            Runner().start(2)
        """,
    ),
    "function: a decorator's wrapper": (
        "safe",
        """
        from launcher import in_child

        def repeat(times):
            def decorate(function):
                def wrapper(x):
                    return [function(x)] * times
                return wrapper
            return decorate

        @repeat(2)
        def square(x):
            return x * x

        if __name__ == "__main__":
            in_child(square, 3)
        """,
    ),
    "class: captures in its methods, with and without an __init__": (
        "safe",
        """
        from launcher import in_child

        def main(scale, label):
            class Scale:
                def __call__(self, x):
                    return x * scale

            class Tag:
                def __init__(self, label_text="!"):
                    self.label = label_text

                def __call__(self, x):
                    return f"{label}{x}{self.label}"

            in_child(Scale(), 2)
            in_child(Tag(), 2)

        if __name__ == "__main__":
            main(5, "#")
        """,
    ),
    "class: its base is defined further down": (
        "safe",
        """
        from launcher import in_child

        def build():
            class Loud(Speaker):
                def __call__(self):
                    return super().__call__().upper()
            return Loud()

        class Speaker:
            def __call__(self):
                return "hello"

        if __name__ == "__main__":
            in_child(build())
        """,
    ),
    "class: its base is an argument": (
        "unsafe",
        """
        from launcher import in_child

        class Speaker:
            def __init__(self, word):
                self.word = word

        def loud(base):
            class Loud(base):
                def __call__(self):
                    return self.word.upper()
            return Loud

        if __name__ == "__main__":
            in_child(loud(Speaker)("hello"))
        """,
    ),
    "handle: an archive that __init__ also reads": (
        "unsafe",
        """
        import zipfile
        from launcher import in_child

        class Reader:
            def __init__(self, folder, name):
                self.archive = zipfile.ZipFile(f"{folder}/{name}")
                self.names = self.archive.namelist()

            def __call__(self, index):
                return self.archive.read(self.names[index])

        if __name__ == "__main__":
            with zipfile.ZipFile("a.zip", "w") as archive:
                archive.writestr("x", "text")
            in_child(Reader(".", "a.zip"), 0)
        """,
    ),
    "handle: a connection and its cursor": (
        "unsafe",
        """
        import sqlite3
        from launcher import in_child

        class Table:
            def __init__(self, path):
                self.path = path
                self.connection = sqlite3.connect(path)
                self.cursor = self.connection.cursor()

            def __call__(self):
                return self.cursor.execute("select 6 * 7").fetchone()

        if __name__ == "__main__":
            in_child(Table("a.db"))
        """,
    ),
    "handle: opened on first use, which was in the parent": (
        "unsafe",
        """
        from launcher import in_child

        class Records:
            def __init__(self, path):
                self.path = path
                self.file = None

            def __call__(self, offset):
                if self.file is None:
                    self.file = open(self.path, "rb")
                self.file.seek(offset)
                return self.file.read(4)

        if __name__ == "__main__":
            records = Records("launcher.py")
            print(records(0))
            in_child(records, 7)
        """,
    ),
    "view: the keys of a dict": (
        "unsafe",
        """
        from launcher import in_child

        class Classes:
            def __init__(self, ranges):
                self.names = ranges.keys()

            def __call__(self):
                return ", ".join(self.names)

        if __name__ == "__main__":
            in_child(Classes({"car": 1, "cone": 2}))
        """,
    ),
}

# No repair would make these compute the same under spawn.
LEFT_ALONE = {
    "guard: children read what an earlier start computed": """
        from multiprocessing import Pool

        def shifted(x):
            return x + total

        with Pool(1) as pool:
            total = sum(pool.map(abs, [1, 2]))
        with Pool(1) as pool:
            print(pool.map(shifted, [1]))
        """,
    "guard: a global changes between starts": """
        from launcher import in_child

        LEVEL = 1

        def level():
            return LEVEL

        in_child(level)
        LEVEL = 2
        in_child(level)
        """,
    "guard: main changes the arguments that children read": """
        from argparse import Namespace
        from launcher import in_child

        args = Namespace(scale=1)

        def scale():
            return args.scale

        def main(options):
            options.scale = 2
            in_child(scale)

        main(args)
        """,
    "guard: another module is configured between starts": """
        import config
        from launcher import in_child

        for level in (2, 3):
            config.LEVEL = level
            in_child(config.level)
        # file: config.py
        LEVEL = 1

        def level():
            return LEVEL
        """,
    "lambda: what it captured may be unset": """
        from launcher import in_child

        def main(centre):
            if centre:
                mean = 2
            in_child(lambda x: x - mean if centre else x, 1)

        if __name__ == "__main__":
            main(input())
        """,
    "lambda: its self holds the pool": """
        import multiprocessing as mp

        class Search:
            def __init__(self):
                self.pool = mp.Pool(1)

            def score(self, x):
                return x

            def run(self):
                return self.pool.map(lambda x: self.score(x), [1])

        if __name__ == "__main__":
            Search().run()
        """,
    "function: a wrapper that is also used under another name": """
        from launcher import in_child

        def twice(function):
            def wrapper(x):
                return function(function(x))
            return wrapper

        @twice
        def add_two(x):
            return x + 1

        def double(x):
            return 2 * x

        if __name__ == "__main__":
            in_child(twice(double), 1)
        """,
    "guard: children use a global queue": """
        import multiprocessing as mp

        results = mp.Queue()

        def work():
            results.put(1)

        mp.Process(target=work).start()
        print(results.get())
        """,
    "guard: children use a temporary folder": """
        import tempfile
        from launcher import in_child

        FOLDER = tempfile.mkdtemp()

        def where():
            return FOLDER

        in_child(where)
        """,
    "guard: the file is imported in order to run it": """
        import job
        # file: job.py
        from launcher import in_child

        in_child(abs, -1)
        """,
    "lambda: what it captured is assigned afterwards": """
        from launcher import in_child

        def main():
            scale = 1
            function = lambda: scale
            scale = 2
            in_child(function)

        if __name__ == "__main__":
            main()
        """,
    "lambda: what it captured cannot be pickled": """
        import threading
        from launcher import in_child

        def main():
            lock = threading.Lock()
            in_child(lambda: bool(lock))

        if __name__ == "__main__":
            main()
        """,
    "lambda: a pool task that captures a queue": """
        import multiprocessing as mp

        def main():
            results = mp.Queue()
            with mp.Pool(1) as pool:
                pool.map(lambda x: results.put(x), [1])

        if __name__ == "__main__":
            main()
        """,
    "lambda: it captures, and is asked for its name": """
        from launcher import in_child

        def describe(function):
            return function.__name__

        def main(start):
            in_child(describe, lambda: start)

        if __name__ == "__main__":
            main(7)
        """,
    "lambda: it uses a private name": """
        from launcher import in_child

        class Vault:
            __code = 7

            def show(self):
                in_child(lambda: self.__code)

        if __name__ == "__main__":
            Vault().show()
        """,
    "function: it assigns to a variable around it": """
        from launcher import in_child

        def main():
            calls = 0

            def work():
                nonlocal calls
                calls += 1

            in_child(work)

        if __name__ == "__main__":
            main()
        """,
    "function: it has attributes": """
        from launcher import in_child

        def main():
            def work():
                return work.limit

            work.limit = 3
            in_child(work)

        if __name__ == "__main__":
            main()
        """,
    "handle: a log that is open for writing": """
        from launcher import in_child

        class Logger:
            def __init__(self):
                self.file = open("log", "w")

            def __call__(self):
                self.file.seek(0)

        if __name__ == "__main__":
            in_child(Logger())
        """,
    "handle: a stream that is read in order": """
        from launcher import in_child

        class Lines:
            def __init__(self):
                self.file = open("launcher.py")
                self.header = self.file.readline()

            def __call__(self):
                return self.file.readline()

        if __name__ == "__main__":
            in_child(Lines())
        """,
}


@pytest.mark.parametrize("case", FIXED)
def test_it_prints_the_same_under_spawn(case, program, fix_here, run):
    applicability, text = FIXED[case]
    program(text)
    before = run("fork")
    assert before.clean and before.output, before.output

    result = fix_here(unsafe=True)
    assert result.remaining.findings == ()
    assert max(finding.fix for finding in result.fixed) == applicability
    after = run("spawn")
    assert after.clean, after.output
    assert after.output == before.output
    assert fix_here(unsafe=True).changes == ()


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_the_finding_stays(case, program, fix_here):
    program(LEFT_ALONE[case])
    result = fix_here(unsafe=True)
    assert result.remaining.findings
    assert (result.fixed, result.changes) == ((), ())


def test_unseeded_numbers_that_children_read_withhold_the_guard(program, fix_here):
    program("""
        import random
        from launcher import in_child

        NOISE = random.random()

        def noise():
            return NOISE

        in_child(noise)
        """)
    result = fix_here(unsafe=True)
    assert result.changes == ()
    (finding,) = result.remaining.findings
    assert finding.fix is None
    assert "`NOISE`" in finding.fix_reason


def test_a_script_that_another_imports_keeps_what_that_one_takes(program, fix_here):
    folder = program("""
        from launcher import in_child

        width = len("four")
        in_child(abs, width)
        # file: evaluate.py
        from main import width
        """)
    assert fix_here().changes == ()
    fix_here(unsafe=True)
    text = (folder / "main.py").read_text()
    assert text.endswith('\nwidth = len("four")\n\nif __name__ == "__main__":\n    in_child(abs, width)\n')


def test_functions_of_one_name_in_nested_branches_are_numbered(program, fix_here):
    arm = "            def scale(x):\n                return x * {}\n"
    inner = "        if twice:\n" + arm + "        else:\n" + arm
    body = "    if large:\n" + inner.format(20, 10) + "    else:\n" + inner.format(2, 1)
    main = 'if __name__ == "__main__":\n    in_child(pick(len(sys.argv) > 1, len(sys.argv) > 2), 3)\n'
    root = program(
        f"import sys\nfrom launcher import in_child\ndef pick(large, twice):\n{body}    return scale\n{main}"
    )
    assert fix_here().remaining.findings == ()
    text = (root / "main.py").read_text()
    for number, factor in enumerate((20, 10, 2, 1), 1):
        assert f"def pick_scale_{number}(x):\n    return x * {factor}\n" in text
