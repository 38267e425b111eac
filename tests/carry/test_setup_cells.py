"""The cells that run again in each new process."""

from kernels import UNSAVEABLE

SETUP = f"%%device setup\nimport os\npointer, total = {UNSAVEABLE}, 0\nprint(file=open('runs', 'a'))"


def test_a_setup_cell_runs_once_in_each_process_before_the_variables_arrive(host, tmp_path):
    host.run(SETUP)
    host.run("total += 5\ntools = {'c': pointer}")
    for spec in ("cpu", "restart", "off"):
        assert "Left behind" not in host.run(f"%device {spec}").text
        assert host.value("[pointer[0], total, tools['c'] is pointer]") == [0, 5, True]
    assert (tmp_path / "runs").read_text() == "\n" * 4


def test_a_setup_cell_also_runs_in_a_fresh_worker(host):
    host.run(SETUP)
    host.run("total += 5\n%device cpu --fresh")
    assert host.value("total") == 0
    assert "pointer, total" in host.run("%device setup").stdout


def test_a_setup_cell_that_fails_the_second_time_stops_the_switch(host):
    host.run("%%device setup\nimport os\nos.mkdir('only_once')")
    error = host.attempt("%device cpu").error
    assert "FileExistsError" in error
    assert "in: os.mkdir('only_once')" in error
    assert "%device setup off" in error


def test_setup_cells_can_be_forgotten(host):
    host.run(SETUP)
    host.run("%%device setup\nimport sys")
    assert "Forgot 2 setup cells" in host.run("%device setup off").stdout
    assert host.attempt("%device cpu").error.endswith("--drop pointer")


def test_a_cell_that_fails_at_once_is_no_setup_cell(host):
    assert host.attempt("%%device setup\n1 / 0").reply["ename"] == "ZeroDivisionError"
    assert "No setup cells" in host.run("%device setup").stdout


def test_a_group_named_setup_wins(host):
    host.run("%device groups setup=interpreter main=cpu default=main\n%device setup")
    assert host.status()["device"] == "interpreter"
