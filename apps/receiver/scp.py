"""The DICOM storage SCP, which speaks to the senders. Only the receiver's own process imports it."""

import logging
import re
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.db import connection
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, evt, register_uid, sop_class
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.transport import ThreadedAssociationServer

from apps.intake.sorting import MAX_FILE_BYTES, TOO_LARGE
from apps.receiver import services
from apps.receiver.models import Listener
from ml_engine.formats.pixels import COMPRESSED_SYNTAXES

logger = logging.getLogger(__name__)
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)  # its messages can quote a file's content
_config.LOG_HANDLER_LEVEL = "none"

VARIAN_RT_PLAN = "1.2.246.352.70.1.70"  # the private class of Halcyon and Ethos plans
register_uid(VARIAN_RT_PLAN, "VarianRTPlanStorage", StorageServiceClass)
STORAGE = (
    "RTPlanStorage",
    "CTImageStorage",
    "RTStructureSetStorage",
    "RTDoseStorage",
    "RTImageStorage",
    "RTBeamsTreatmentRecordStorage",
    "RTTreatmentSummaryRecordStorage",
)
# Implicit first: an explicit length cannot hold a long contour.
SYNTAXES = [ImplicitVRLittleEndian, ExplicitVRLittleEndian]

SUCCESS, NOT_AUTHORISED, OUT_OF_RESOURCES = 0x0000, 0x0124, 0xA700
PERMANENT, BY_USER, UNKNOWN_CALLING_TITLE, UNKNOWN_CALLED_TITLE = 1, 1, 3, 7
MAX_ASSOCIATIONS = 10
MAX_PDU_BYTES = 2**20
IDLE_S = 60


class _Server(ThreadedAssociationServer):
    admits: Callable[[str], bool]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Refuse a connection from an address that is not listed, before one byte is read."""
        request.settimeout(IDLE_S)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.admits(client_address[0])


class _Meter:
    """Counts a file's bytes before they are read, since pynetdicom would gather any number in memory."""

    def __init__(self, receive: Callable[[int], bytearray], on_excess: Callable[[], None]) -> None:
        self.receive, self.on_excess, self.bytes = receive, on_excess, 0

    def __call__(self, count: int) -> bytearray:
        self.bytes += count
        if self.bytes > MAX_FILE_BYTES:
            self.on_excess()
            raise OSError(TOO_LARGE)
        return self.receive(count)


def _keep(*arguments: Any) -> bool:
    connection.close_if_unusable_or_obsolete()
    return services.store_incoming(*arguments)


class Scp:
    """Listens from construction until ``close``. ``senders`` holds (AE title, address) and may be replaced."""

    def __init__(
        self, listener: Listener, senders: set[tuple[str, str]], refused: Callable[[str], None]
    ) -> None:
        self.ae_title, self.senders, self.refused = listener.ae_title, senders, refused
        self._writer = ThreadPoolExecutor(1)  # one database connection, however many associations
        self._ae = AE(listener.ae_title)
        self._ae.maximum_associations, self._ae.maximum_pdu_size = MAX_ASSOCIATIONS, MAX_PDU_BYTES
        self._ae.network_timeout = IDLE_S
        for uid in (*(getattr(sop_class, name) for name in (*STORAGE, "Verification")), VARIAN_RT_PLAN):
            # Archives keep CTs compressed. Those syntaxes come last, so that nobody is asked to compress.
            compressed = COMPRESSED_SYNTAXES if uid == CTImageStorage else ()
            self._ae.add_supported_context(uid, [*SYNTAXES, *compressed])
        handlers: Any = [
            (evt.EVT_CONN_OPEN, self._meter),
            (evt.EVT_REQUESTED, self._check_titles),
            (evt.EVT_C_STORE, self._store),
        ]
        address = (listener.address, listener.port)
        server: Any = self._ae.make_server(address, evt_handlers=handlers, server_class=_Server)
        server.admits = self._admits
        self._ae._servers.append(server)  # as start_server does, which cannot be given a server class
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self._ae.shutdown()
        self._writer.submit(lambda: connection.close())
        self._writer.shutdown()

    def _admits(self, address: str) -> bool:
        if not (is_listed := any(address == listed for _, listed in self.senders)):
            self.refused(f"Refused a connection from {address}: no sender is listed at that address.")
        return is_listed

    def _meter(self, event: Any) -> None:
        wire, words = event.assoc.dul.socket, f"Refused a file from {event.address[0]}: {TOO_LARGE}."
        wire.recv = _Meter(wire.recv, lambda: self.refused(words))

    def _check_titles(self, event: Any) -> None:
        peer = event.assoc.requestor
        calling, called = peer.primitive.calling_ae_title.strip(), peer.primitive.called_ae_title.strip()
        if (calling, peer.address) not in self.senders:
            reason, why = UNKNOWN_CALLING_TITLE, "that AE title is not listed for that address"
        elif called != self.ae_title:
            reason, why = UNKNOWN_CALLED_TITLE, f"it called {called}, not {self.ae_title}"
        else:
            return
        self.refused(f"Refused {calling} at {peer.address}: {why}.")
        event.assoc.acse.send_reject(PERMANENT, BY_USER, reason)
        event.assoc.kill()

    def _store(self, event: Any) -> int:
        event.assoc.dul.socket.recv.bytes = 0
        peer = event.assoc.requestor
        name = re.sub(r"[^0-9.]", "_", str(event.request.AffectedSOPInstanceUID)) + ".dcm"
        kept = self._writer.submit(_keep, peer.ae_title.strip(), peer.address, name, event.encoded_dataset())
        try:
            return SUCCESS if kept.result() else NOT_AUTHORISED
        except Exception as error:  # whatever it was, the sender must keep the file and try again
            logger.exception("A DICOM file could not be stored")
            self.refused(
                f"Refused a file from {peer.address}: it could not be stored ({type(error).__name__})."
            )
            return OUT_OF_RESOURCES
