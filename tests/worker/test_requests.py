"""The typed protocol between a host and a worker."""

import pickle
import typing

import msgspec
import pytest

import devwidget
from devwidget.calls.caller import Caller
from devwidget.core import protocol
from devwidget.selection.request import Request
from devwidget.worker.requests import AnyRequest
from devwidget.worker.requests.base import WorkerRequest
from devwidget.worker.requests.calling import Call
from devwidget.worker.requests.queries import ListVariables
from devwidget.worker.requests.transfer import ReadChunk, WriteChunk


def descendants(kind):
    return {descendant for child in kind.__subclasses__() for descendant in (child, *descendants(child))}


def test_every_request_is_in_the_table_and_its_reply_can_be_decoded():
    assert set(typing.get_args(AnyRequest)) == descendants(WorkerRequest)
    for request in typing.get_args(AnyRequest):
        declared = typing.get_args(request.__orig_bases__[0])[0]
        assert msgspec.inspect.type_info(request.reply_type()) == msgspec.inspect.type_info(declared)


def test_bytes_travel_as_a_checked_buffer():
    content, buffers = protocol.encode(WriteChunk(memoryview(b"abc")))
    assert bytes(protocol.decode(AnyRequest, content, buffers).data) == b"abc"
    with pytest.raises(devwidget.DeviceError, match="did not arrive as it was sent"):
        protocol.decode(AnyRequest, content, [b"abd"])


def test_every_request_gets_a_reply(launches):
    caller = Caller(Request("cpu"))
    try:
        worker = caller.start()
        for content in ({}, {**protocol.encode(ListVariables())[0], "body": {"type": "Unknown"}}):
            reply = worker.link.request("shell", worker.link.session.msg(protocol.REQUEST, content))
            assert reply.result(60).content["status"] == "error"
        for request, words in (
            (ReadChunk("the start", 1), "Expected `int`"),
            (ReadChunk(0, 1), "AssertionError"),
            (Call(memoryview(pickle.dumps(1)), None), "not a snapshot"),
        ):
            with pytest.raises(devwidget.DeviceError, match=words):
                worker.ask(request, 60)
        assert worker.ask(ListVariables(), 60) == []
    finally:
        caller.close()
