"""Secrets in saves and checkpoints."""

import re
from pathlib import Path

import pytest
from kernels import TIMEOUT, checkpointed, untrue

from devwidget.core import secret_values

TOKEN, KEY, PASSWORD = "hf_" + "a1B2" * 8, "0123abcd" * 4, "hunter"


def type_password(kernel):
    asking = kernel.submit("from getpass import getpass\npassword = getpass()")
    kernel.client.get_stdin_msg(timeout=TIMEOUT)
    kernel.client.input(PASSWORD)
    kernel.collect(asking)


def checkpoint_bytes(kernel):
    listed = kernel.run("%device saves").text
    folder = Path(re.search(r"of this kernel .* (/\S+)", listed)[1])
    return b"".join(file.read_bytes() for file in folder.iterdir())


@pytest.fixture(scope="module")
def shared_worker(start_shared_kernel, frameworkless_python):
    return start_shared_kernel("%load_ext devwidget\n%device cpu", python=frameworkless_python)


@pytest.mark.parametrize("device", ["%device cpu", ""], ids=["worker", "host"])
def test_a_checkpoint_leaves_out_known_secrets_and_names_them(start_frameworkless, device):
    kernel = start_frameworkless(f"%load_ext devwidget\n{device}", env={"OPENAI_API_KEY": KEY})
    type_password(kernel)
    kernel.run(
        f"import os\ndef login(token): return 1\nlogin(token='{TOKEN}')\n"
        "client = {'header': 'Bearer ' + os.environ['OPENAI_API_KEY'], 'retries': 3}\n%device autosave on"
    )
    assert set(checkpointed(kernel)["without"]) == {"password", "client['header']"}
    told = kernel.run("print(client['header'], password)")
    assert told.stdout == f"Bearer {KEY} {PASSWORD}\n"
    assert "password, client['header'], a token (hf_\u2026)" in told.text
    assert "leave out" not in kernel.run("1").text
    written = checkpoint_bytes(kernel)
    assert [secret for secret in (TOKEN, KEY, PASSWORD) if secret.encode() in written] == []
    assert "password (a secret)" in kernel.run("%device recover --fresh").text
    assert kernel.value("[client['retries'], login(0)]") == [3, 1]
    assert "a secret" in kernel.attempt("client['header'].strip()").error


def test_data_that_has_a_password_by_chance_stays_whole(start_frameworkless):
    kernel = start_frameworkless("%load_ext devwidget", "words = ['deer', 'hunter']")
    type_password(kernel)
    kernel.run("%device autosave on")
    assert checkpointed(kernel)["without"] == ["password"]
    assert "data has them: words[1]" in kernel.run("1").text
    kernel.run("%device recover --fresh")
    assert kernel.value("words") == ["deer", PASSWORD]


def test_a_secret_in_code_that_must_run_stays_and_is_named(shared_worker):
    shared_worker.run(f"def connect():\n    return '{TOKEN}'\nn = 1")
    text = shared_worker.run("%device save code").text
    assert "your code has the value: a token (hf_\u2026)" in text
    assert "lack of source" not in text
    shared_worker.run("%device load code --fresh\nimport inspect")
    assert untrue(shared_worker, f"connect() == '{TOKEN}' and '{TOKEN}' in inspect.getsource(connect)") == {}


def test_a_setting_named_like_a_key_leaves_source_alone_in_a_save(shared_worker):
    shared_worker.run("%reset -f\nimport inspect, os\nos.environ['LABEL_KEY'] = 'target'")
    shared_worker.run("def error(pred, target):\n    return pred - target\nrows = [1]")
    assert "LABEL_KEY" not in shared_worker.run("%device save state").text
    shared_worker.run("%device load state --fresh")
    assert "pred - target" in shared_worker.value("inspect.getsource(error)")


def test_settings_that_are_named_like_secrets_harm_no_source_and_no_data(start_frameworkless):
    first = start_frameworkless(
        "%load_ext devwidget\n%device autosave on",
        "import inspect, os\nos.environ.update(LABEL_KEY='target', STOP_TOKEN='finish')",
        "def error(pred, target, finish='finish'):\n    return pred - target\nlabel, words = 'target', ['finish']",
    )
    assert checkpointed(first)["without"] == ["STOP_TOKEN"]
    second = start_frameworkless("%load_ext devwidget\n%device recover")
    truths = """
        "(pred, target, finish='finish')" in inspect.getsource(error) and error(3, 1) == 2
        os.environ["LABEL_KEY"] == label == "target" and words == ["finish"]
    """
    assert untrue(second, truths) == {}


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("LABEL_KEY", "customer_lifetime_value", False),
        ("METRIC_KEY", "val/accuracy", False),
        ("S3_KEY", "data/train-2024.csv", False),
        ("MAX_TOKENS", "512", False),
        ("KAGGLE_KEY", KEY, True),
        ("WANDB_API_KEY", "local", True),
        ("ANYTHING", TOKEN, True),
    ],
)
def test_which_environment_variables_a_save_leaves_out(name, value, is_secret):
    assert bool(secret_values.among({name: value})) == is_secret


def test_settings_that_are_only_named_like_secrets_stay_in_the_data():
    env = {"EOS_TOKEN": "end_of_text", "PAD_TOKEN": "<pad>", "CACHE_KEY": "resnet50-imagenet-v2"}
    assert secret_values.known(env, (), ["sk-learn-baseline-run-2"]) == {}
    assert list(secret_values.among(env)) == [
        "EOS_TOKEN",
        "CACHE_KEY",
    ]  # only the environment does without them
