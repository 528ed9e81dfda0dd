"""What an RT Plan asks the dose model for."""

from ml_engine.formats.rtplan import parse_outline
from ml_engine.voltron.intent import intent_of
from ml_engine.voltron.roles import Intent


def read_intent(data: bytes, position: str) -> Intent:
    return intent_of(parse_outline(data), position)
