from types import SimpleNamespace

import grpc
import pytest

from avfs_proto.v1 import calls_pb2_grpc, files_pb2_grpc, history_pb2_grpc, workspaces_pb2_grpc


@pytest.fixture
def api(shared):
    """The generated stubs, with no SDK in between."""
    shared.client.status()
    with grpc.insecure_channel(f"unix:{shared.home.socket}") as channel:
        yield SimpleNamespace(
            channel=channel,
            workspaces=workspaces_pb2_grpc.WorkspacesStub(channel),
            history=history_pb2_grpc.HistoryStub(channel),
            files=files_pb2_grpc.FilesStub(channel),
            calls=calls_pb2_grpc.CallsStub(channel),
        )
