"""The browser's side of `hosted_kernel`. It answers on stdin, although no `input_request` has come."""


class FrontEnd:
    def __init__(self, kernel):
        self._kernel, self._seen = kernel, len(kernel.published)

    def question(self):
        """The next one that is addressed to this front end."""
        kernel, session = self._kernel, self._kernel.client.session.session
        found = kernel.wait_for(
            lambda message: (
                message["msg_type"] == "colab_request" and message["parent_header"]["session"] == session
            ),
            self._seen,
        )
        self._seen = kernel.published.index(found) + 1
        return found

    def answer(self, question, data):
        self.type({"type": "colab_reply", "colab_msg_id": question["metadata"]["colab_msg_id"], "data": data})

    def type(self, value):
        self._kernel.send("input_reply", {"value": value}, "stdin")

    def run(self, code, *answers):
        """The cell's result, and the questions that it has asked."""
        request, questions = self._kernel.submit(code), []
        for data in answers:
            questions.append(self.question())
            self.answer(questions[-1], data)
        result = self._kernel.collect(request)
        assert result.ok, result.text
        return result, questions
