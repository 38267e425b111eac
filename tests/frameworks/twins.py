"""The same cells in two kernels, of which one switches in between."""

SWITCHES = ("%device cpu", "%device restart", "%device off")


class Twins:
    def __init__(self, start, *cells, switches=SWITCHES, env=None):
        self.plain, self.switched = start(env=env), start("%load_ext devwidget", env=env)
        for cell in cells:
            self.run(cell)
        self.summaries = [self.switched.run(line).text for line in switches]

    def run(self, cell):
        """What it shows in each."""
        requests = [
            (kernel, kernel.submit(cell, stop_on_error=False)) for kernel in (self.plain, self.switched)
        ]
        results = [kernel.collect(request) for kernel, request in requests]
        for result in results:
            assert result.ok, result.text[-3000:]
        return [
            [result.stdout, *(one["data"]["text/plain"] for one in result.displays)] for result in results
        ]

    def agree_on(self, cell):
        expected, found = self.run(cell)
        assert any(expected), "the cell shows nothing"
        assert found == expected, (found, expected)

    def left_behind(self, name):
        """What a placeholder says of itself."""
        assert name in self.summaries[0]
        return self.switched.value(f"repr({name})")
