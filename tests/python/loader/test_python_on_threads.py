"""The loader's threads call Pillow, and so need the GIL, while the program goes its own way."""

import textwrap

from support import run_script

OPENING = """
    import gc, io, os, signal, sys, threading, time
    from PIL import Image
    import batchtree as bt
    from batchtree import transforms as T

    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "BMP")
    plain_open = Image.open

    def before_each_open(action):
        Image.open = lambda *arguments: (action(), plain_open(*arguments))[1]

    def loader(*first_steps):
        data = bt.TensorDataset(image=[file.getvalue()] * 200, row=range(200))
        steps = {"image": [*first_steps, T.DecodeImage()]}
        return bt.DataLoader(data, 4, transforms=steps, num_threads=3, on_error="skip")

    before_each_open(lambda: time.sleep(0.001))
"""


def run(script):
    return run_script(textwrap.dedent(OPENING) + textwrap.dedent(script))


def test_an_iterator_may_be_dropped_forked_or_left_at_exit():
    script = """
        for _ in range(5):
            next(iter(loader()))
        print(len(list(loader(lambda files: files))), flush=True)
        kept = iter(loader())
        next(kept)
        if os.fork() == 0:
            sys.exit(len(list(kept)) - 49)
        print(os.wait()[1])

        def endless():
            while True:
                list(loader())

        threading.Thread(target=endless, daemon=True).start()
        next(kept)
    """
    assert run(script).split() == ["50", "0"]


def test_ctrl_c_inside_pillow_loses_no_row():
    script = """
        pending = [1, 2, 3]

        def interrupt():
            time.sleep(0.001)
            if threading.current_thread() is threading.main_thread() and pending:
                pending.pop()
                signal.raise_signal(signal.SIGINT)

        before_each_open(interrupt)
        interrupts = 0
        while pending:
            batches, rows = iter(loader()), []
            while len(rows) < 200:
                try:
                    rows += next(batches).row.tolist()
                except KeyboardInterrupt:
                    interrupts += 1
            assert rows == list(range(200))
        print(interrupts)
    """
    assert run(script) == "3"


def test_an_iterator_may_be_collected_on_its_own_thread():
    script = """
        gc.disable()
        is_dropped, collected = threading.Event(), threading.Event()
        first = loader()
        cycle = [iter(first)]
        cycle.append(cycle)
        next(cycle[0])

        def collect():
            if threading.current_thread() is not threading.main_thread():
                is_waiting.set()
                is_dropped.wait(5)
                gc.collect()
                collected.set()

        is_waiting = threading.Event()
        before_each_open(collect)
        while not is_waiting.wait(0.05):
            next(cycle[0])
        del cycle
        is_dropped.set()
        print(collected.wait(60))
    """
    assert run(script) == "True"
