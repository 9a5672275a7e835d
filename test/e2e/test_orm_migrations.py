"""Django's and Alembic's migrations of an outbox, run by a role with no rights on the extension."""

from contextlib import contextmanager

import django
import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations
from django.conf import settings
from django.db import DatabaseError, connection, migrations, models
from django.db.migrations.state import ProjectState
from observe import delivered
from sqlalchemy.dialects.postgresql import JSONB

from manual import block_of, runs

pytestmark = pytest.mark.slow

PAGE = "docs/schema-changes.md"
REFUSED = 'cannot drop column "payload" .* because pglsn_kafka relays it'

listed = pytest.param("listed", marks=pytest.mark.settings({"pglsn_kafka.tables": "shop_outbox"}))
listed_or_routed = pytest.mark.parametrize("how", [listed, "routed"])


class Outbox:
    """The events that the application has written, to compare with those in Kafka."""

    def __init__(self, relay, kafka):
        self.relay, self.kafka = relay, kafka
        self.expected = []
        relay.sql("CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app")

    def add_route(self):
        self.relay.sql("SELECT pglsn_kafka.add_route('shop_outbox', key_column => 'key')")

    def row(self, column):
        """A new row. Its payload is a number, whose text is the same in every type used here."""
        number = len(self.expected) + 1
        self.expected.append((b"k%d" % number, b"%d" % number))
        return {"topic": self.relay.topic, "key": f"k{number}", column: number}

    def assert_delivered(self):
        records = delivered(self.relay, self.kafka)
        assert [(record.key, record.value) for record in records] == self.expected


@pytest.fixture
def outbox(relay, kafka):
    return Outbox(relay, kafka)


class Django:
    """Applies and reverts migrations as `manage.py migrate` does, each in a transaction."""

    def __init__(self, outbox):
        self.outbox = outbox
        self.state = ProjectState()
        self.applied = []

    def forwards(self, *operations):
        migration = migrations.Migration("step", "shop")
        migration.operations = operations
        with connection.schema_editor() as editor:
            state = migration.apply(self.state.clone(), editor)
        self.applied.append((migration, self.state))
        self.state = state

    def backwards(self):
        migration, self.state = self.applied.pop()
        with connection.schema_editor() as editor:
            migration.unapply(self.state.clone(), editor)

    def write(self, model="Outbox", field="payload"):
        self.state.apps.get_model("shop", model).objects.create(**self.outbox.row(field))


def create_model():
    fields = {
        "id": models.BigAutoField(primary_key=True),
        "topic": models.CharField(max_length=249),
        "key": models.CharField(max_length=100, null=True),
        "payload": models.JSONField(null=True),
    }
    return migrations.CreateModel("Outbox", list(fields.items()))


@pytest.fixture
def project(outbox, how):
    if not settings.configured:
        settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}})
        django.setup()
    server = outbox.relay.server
    connection.settings_dict.update(HOST=server.host, PORT=server.port, NAME="shop", USER="app")
    project = Django(outbox)
    project.forwards(create_model())
    if how == "routed":
        outbox.add_route()
    project.write()
    yield project
    connection.close()


@listed_or_routed
@pytest.mark.parametrize("backlog", [False, True], ids=["live", "backlog"])
def test_django_forwards_and_backwards(project, outbox, backlog):
    text = models.TextField(null=True)
    # Each migration, and the model and field that the application writes after it.
    steps = [
        ([migrations.AddField("Outbox", "tries", models.IntegerField(default=0))], ()),
        ([migrations.AlterField("Outbox", "payload", text.clone())], ()),
        ([migrations.AlterField("Outbox", "topic", models.TextField())], ()),
        ([migrations.RemoveField("Outbox", "tries")], ()),
        ([migrations.DeleteModel("Outbox"), create_model()], ()),
        ([migrations.RenameField("Outbox", "payload", "data")], ("Outbox", "data")),
        ([migrations.RenameModel("Outbox", "Event")], ("Event", "data")),
        ([migrations.AlterModelTable("Event", "events")], ("Event", "data")),
    ]
    if backlog:
        outbox.relay.pause()

    for operations, target in steps:
        project.forwards(*operations)
        project.write(*target)
    for target in reversed([(), *(target for _, target in steps[:-1])]):
        project.backwards()
        project.write(*target)
    project.backwards()
    project.forwards(create_model())
    project.write()

    outbox.relay.resume()
    outbox.assert_delivered()


@listed_or_routed
def test_django_replaces_the_payload_field(project, outbox):
    project.forwards(
        migrations.AddField("Outbox", "body", models.TextField(null=True)),
        migrations.RenameField("Outbox", "payload", "payload_old"),
        migrations.RenameField("Outbox", "body", "payload"),
    )
    project.write()
    outbox.assert_delivered()
    project.forwards(migrations.RemoveField("Outbox", "payload_old"))
    project.write()

    for _ in range(2):
        project.backwards()
        project.write()
    outbox.assert_delivered()


@pytest.mark.parametrize("how", ["routed"])
def test_django_adds_a_field_with_a_default_under_the_old_name(project, outbox):
    warnings = []
    connection.connection.add_notice_handler(lambda each: warnings.append(each.severity))

    project.forwards(
        migrations.RenameField("Outbox", "payload", "body"),
        migrations.AddField("Outbox", "payload", models.TextField(default="filler")),
    )

    project.write(field="body")
    outbox.assert_delivered()
    assert "WARNING" in warnings


@listed_or_routed
@runs(PAGE, "## Django and Alembic")
def test_django_removes_the_payload_field_only_after_the_route_has_moved(project, outbox):
    project.forwards(migrations.AddField("Outbox", "body", models.JSONField(null=True)))
    with pytest.raises(DatabaseError, match=REFUSED):
        project.forwards(migrations.RemoveField("Outbox", "payload"))
    project.write()

    outbox.relay.sql(block_of(PAGE, "## Django and Alembic"))
    project.forwards(migrations.RemoveField("Outbox", "payload"))

    project.write(field="body")
    outbox.assert_delivered()


class Alembic:
    def __init__(self, outbox):
        self.outbox = outbox
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=lambda: outbox.relay.connect(user="app", autocommit=False),
        )

    @contextmanager
    def revision(self):
        """The `op` of an upgrade() or downgrade(), in its transaction."""
        with self.engine.begin() as session:
            yield Operations(MigrationContext.configure(session))

    def write(self, table="shop_outbox", column="payload"):
        with self.engine.begin() as session:
            reflected = sa.Table(table, sa.MetaData(), autoload_with=session)
            session.execute(reflected.insert().values(self.outbox.row(column)))


def create_table(op):
    op.create_table(
        "shop_outbox",
        sa.Column("id", sa.Uuid, primary_key=True, server_default=sa.func.gen_random_uuid()),
        sa.Column("topic", sa.String(249), nullable=False),
        sa.Column("key", sa.String(100)),
        sa.Column("payload", sa.JSON),
    )


@pytest.fixture
def alembic(outbox, how):
    alembic = Alembic(outbox)
    with alembic.revision() as op:
        create_table(op)
    if how == "routed":
        outbox.add_route()
    alembic.write()
    yield alembic
    alembic.engine.dispose()


@listed_or_routed
def test_alembic_upgrades_and_downgrades(alembic, outbox):
    with alembic.revision() as op:
        op.add_column("shop_outbox", sa.Column("tries", sa.Integer, server_default="0"))
        op.alter_column("shop_outbox", "payload", type_=JSONB, new_column_name="data")
    alembic.write(column="data")
    with alembic.revision() as op:
        op.rename_table("shop_outbox", "events")
    alembic.write("events", "data")

    with alembic.revision() as op:
        op.rename_table("events", "shop_outbox")
        op.alter_column("shop_outbox", "data", type_=sa.JSON, new_column_name="payload")
        op.drop_column("shop_outbox", "tries")
    alembic.write()
    with pytest.raises(sa.exc.DBAPIError, match=REFUSED), alembic.revision() as op:
        op.drop_column("shop_outbox", "payload")
    with alembic.revision() as op:
        op.drop_table("shop_outbox")
    with alembic.revision() as op:
        create_table(op)
    alembic.write()

    outbox.assert_delivered()


@listed_or_routed
def test_alembic_replaces_the_payload_column(alembic, outbox):
    with alembic.revision() as op:
        op.alter_column("shop_outbox", "payload", new_column_name="payload_old")
        op.add_column("shop_outbox", sa.Column("payload", JSONB))
    alembic.write()
    outbox.assert_delivered()

    with alembic.revision() as op:
        op.drop_column("shop_outbox", "payload_old")
    alembic.write()
    outbox.assert_delivered()


@pytest.mark.parametrize(
    "how",
    [
        listed,
        "routed",
        pytest.param("wildcard", marks=pytest.mark.settings({"pglsn_kafka.tables": "*"})),
    ],
)
def test_alembic_recreates_the_table(alembic, outbox, how):
    with alembic.revision() as op, op.batch_alter_table("shop_outbox", recreate="always") as batch:
        batch.add_column(sa.Column("tries", sa.Integer))

    if how == "wildcard":
        outbox.expected *= 2  # the copy is an outbox too, as the manual warns
    alembic.write()
    outbox.assert_delivered()
