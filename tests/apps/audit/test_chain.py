from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.db import DatabaseError, connection, transaction

from apps.audit import chain
from apps.audit.models import Entry, Link
from apps.audit.services import record, save_and_record, sign
from ml_engine.errors import InputError
from qaplatform import home
from tests.support import owner_connection

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def links():
    entries = [record(None, "test.made", f"Entry {n} ü", reason="why", value=n / 3) for n in range(5)]
    return [Link.objects.get(entry=entry) for entry in entries]


def test_writers_at_once_and_rollbacks_leave_one_unbroken_chain():
    before = Entry.objects.count()

    def write(thread):
        for n in range(20):
            with transaction.atomic():
                record(None, "test.made", f"{thread} {n}")
                record(None, "test.made", "and another")
                transaction.set_rollback(n % 4 == 0)
        connection.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    verdict = chain.verify()
    assert (verdict.problem, verdict.links, verdict.head) == ("", before + 6 * 15 * 2, chain.head())


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit_entry SET reason = ''",
        "DELETE FROM audit_link",
        "DELETE FROM audit_signature",
        "TRUNCATE audit_entry CASCADE",
    ],
)
def test_neither_the_application_nor_the_owner_can_rewrite(links, statement):
    with pytest.raises(DatabaseError, match="permission denied"), connection.cursor() as cursor:
        cursor.execute(statement)
    with psycopg.connect(**home.connection_parameters(owner=True)) as owner:
        with pytest.raises(psycopg.Error, match="append-only"):
            owner.execute(statement)
        owner.rollback()


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE audit_entry DISABLE TRIGGER ALL",
        "SET session_replication_role = replica",
        "INSERT INTO audit_link VALUES (99, 'forged', 1)",
    ],
)
def test_the_application_cannot_get_round_the_triggers(statement):
    with (
        pytest.raises(DatabaseError, match=r"permission denied|must be owner"),
        connection.cursor() as cursor,
    ):
        cursor.execute(statement)


@pytest.mark.parametrize(
    "change", ["reason = 'other'", "actor = 'x'", "at = at + '1 us'", "details = '{}'", "patient = 'P'"]
)
def test_the_first_altered_entry_is_named(links, change):
    with owner_connection() as owner:
        owner.execute(f"UPDATE audit_entry SET {change} WHERE id >= %s", [links[2].entry_id])
    assert chain.verify().broken_link == links[2].sequence


def test_a_removed_entry_is_named(links):
    with owner_connection() as owner:
        owner.execute("DELETE FROM audit_entry WHERE id = %s", [links[1].entry_id])
    assert chain.verify().broken_link == links[1].sequence


def test_a_trail_cut_short_shows_against_a_kept_head(links):
    kept = chain.head()
    with owner_connection() as owner:
        owner.execute(f"DELETE FROM audit_link WHERE entry_id = {links[4].entry_id}")
        assert "not in the chain" in chain.verify().problem
        owner.execute(f"DELETE FROM audit_entry WHERE id = {links[4].entry_id}")
    assert chain.verify().problem == ""
    assert chain.verify(kept).broken_link == links[4].sequence
    record(None, "test.made", "In its place")
    assert "rebuilt" in chain.verify(kept).problem


def test_a_signature_is_bound_to_its_evidence_and_its_entry(physicist, machine, make_user):
    with pytest.raises(InputError, match="changed"):
        sign(physicist, "test.signed", "Accepted", machine, seen="old", current="new")
    with pytest.raises(InputError, match="physicist"):
        sign(make_user("boss", "administrator"), "test.signed", "Accepted", machine, seen="a", current="a")
    sign(physicist, "test.signed", "Accepted", machine, seen="a", current="a")
    assert chain.verify().problem == ""
    with owner_connection() as owner:
        owner.execute("UPDATE audit_signature SET meaning = 'Rejected'")
    assert "signature" in chain.verify().problem


def test_a_change_of_settings_keeps_both_values(physicist, machine):
    machine.mlc = "hd120"
    save_and_record(physicist, machine)
    save_and_record(physicist, machine)
    entry = Entry.objects.get(action="machine.changed")
    assert entry.details == {"changes": {"mlc": {"from": "millennium120", "to": "hd120"}}}
