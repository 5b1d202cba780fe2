//! The peer: Kafka Connect with Debezium's JDBC sink, reading the same topic of users.
//!
//! It does less than the worker. It has no inbox, no version guard and no agency names, so it
//! keeps two indexes where the worker keeps four, and a view joins the parts of a name.

use std::process::Command;
use std::thread::sleep;

use postgres::types::Type;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::load::{Backlog, POLL};
use crate::results::Sample;
use crate::stack::Stack;
use crate::support::daemon::{Daemon, Scratch, free_port};
use crate::support::kcat::Kcat;
use crate::support::{process, wait};

pub const CONNECT: &str = "org.apache.kafka:connect-runtime:4.4.0";
pub const SINK: &str = "io.debezium:debezium-connector-jdbc:3.3.1.Final";

// On two cores the JVM's processor time is the limit. Twice the heap, twice the tasks, and batches
// from 2,000 to 10,000 all cost about the same, so it gets the smaller heap.
const JVM_OPTIONS: [&str; 3] = ["-Xmx256m", "-XX:+UseParallelGC", "-XX:-UsePerfData"];
const TASKS: usize = 2;
const BATCH_SIZE: usize = 5_000;

const SCHEMA: &str = "
    CREATE SCHEMA wallet;
    CREATE TABLE users (
        user_id uuid PRIMARY KEY, last_name text, first_name text, middle_name text,
        company_id uuid, version bigint,
        created_at timestamptz NOT NULL DEFAULT now(), updated_at timestamptz NOT NULL DEFAULT now()
    );
    CREATE INDEX ON users (company_id) WHERE company_id IS NOT NULL;
    CREATE VIEW wallet.user_display_replicas AS
        SELECT user_id, concat_ws(' ', last_name, first_name, middle_name) AS display_name,
               version AS identity_user_version, company_id,
               NULL::text AS company_name, NULL::bigint AS identity_company_version
        FROM users";

/// Timed from its first committed row, which leaves out the JVM's start and gives it one batch free.
pub fn measure(stack: &Stack, backlog: &Backlog) -> Sample {
    let own = stack.empty_database();
    own.database.execute(SCHEMA);
    let mut client = own.database.connect();
    let last_users = last_keys(stack, &backlog.users.name);

    let home = Scratch::create();
    let mut java = Command::new("java");
    let libs =
        libs(&[CONNECT, SINK, "org.slf4j:slf4j-api:2.0.17", "org.slf4j:slf4j-simple:2.0.17"]);
    // That variable is meant for the broker.
    java.env_remove("_JAVA_OPTIONS").args(JVM_OPTIONS).args(["-cp", &format!("{libs}/*")]);
    java.arg("org.apache.kafka.connect.cli.ConnectStandalone");
    java.arg(home.write("connect.properties", connect_properties(stack, &home)));
    java.arg(home.write("sink.properties", sink_properties(stack, &own.database.name, backlog)));
    let connect = Daemon::spawn(&mut java, home.path().join("log"));

    let mut await_true = |query: &str| {
        for looks in 1.. {
            let found = client.query_typed_one(query, &[(&last_users, Type::UUID_ARRAY)]);
            if found.unwrap().get(0) {
                break;
            }
            if looks % 100 == 0 {
                let log = connect.log();
                assert!(!log.contains(" ERROR ") && POLL * looks < 10 * wait::DEADLINE, "{log}");
            }
            sleep(POLL);
        }
    };
    await_true("SELECT EXISTS (SELECT FROM users)");
    let meter = stack.meter().with_running(connect.pid());
    await_true("SELECT count(*) = cardinality($1) FROM users WHERE user_id = ANY ($1)");
    let sample = meter.stop(Some(connect.pid()), backlog.users.records);

    drop(connect);
    let workload = &backlog.workload;
    workload.check(&own.database, workload.users.len(), |user| workload.nameless_row(user));
    sample
}

fn connect_properties(stack: &Stack, home: &Scratch) -> String {
    let (brokers, home, port) = (stack.kafka.brokers(), home.path().display(), free_port());
    format!(
        "bootstrap.servers={brokers}
         listeners=http://127.0.0.1:{port}
         offset.storage.file.filename={home}/offsets
         plugin.discovery=service_load
         key.converter=org.apache.kafka.connect.storage.StringConverter
         value.converter=org.apache.kafka.connect.json.JsonConverter
         consumer.max.poll.records={BATCH_SIZE}
         consumer.max.partition.fetch.bytes=8388608"
    )
}

/// Without `reWriteBatchedInserts` the driver would send each row as a statement of its own.
fn sink_properties(stack: &Stack, database: &str, backlog: &Backlog) -> String {
    let (name, port, topic) = (stack.new_name("sink"), stack.postgres.port, &backlog.users.name);
    let schema = schema_of_read_fields();
    format!(
        "name={name}
         connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
         tasks.max={TASKS}
         topics={topic}
         value.converter=org.apache.kafka.connect.json.JsonConverter
         value.converter.schema.content={schema}
         transforms=flatten,rename
         transforms.flatten.type=org.apache.kafka.connect.transforms.Flatten$Value
         transforms.rename.type=org.apache.kafka.connect.transforms.ReplaceField$Value
         transforms.rename.renames=UserId:user_id,CompanyId:company_id,Version:version,\
             Name.LastName:last_name,Name.FirstName:first_name,Name.MiddleName:middle_name
         connection.url=jdbc:postgresql://127.0.0.1:{port}/{database}\
             ?reWriteBatchedInserts=true&stringtype=unspecified
         connection.username=postgres
         connection.password=unused
         collection.name.format=users
         insert.mode=upsert
         primary.key.mode=record_value
         primary.key.fields=user_id
         batch.size={BATCH_SIZE}"
    )
}

/// The sink needs a schema, and the records carry none.
fn schema_of_read_fields() -> Value {
    let field = |name, kind| json!({"field": name, "type": kind, "optional": name != "UserId"});
    let parts = ["LastName", "FirstName", "MiddleName"].map(|part| field(part, "string"));
    json!({"type": "struct", "fields": [
        field("UserId", "string"), field("CompanyId", "string"), field("Version", "int64"),
        {"field": "Name", "type": "struct", "fields": parts},
    ]})
}

/// The sink writes a partition in order, so it is done when each one's last user is there.
fn last_keys(stack: &Stack, topic: &str) -> Vec<Uuid> {
    let records = Kcat::new(&stack.kafka.brokers()).with(&["-o", "-1"]).consume(topic);
    records.iter().map(|record| record["key"].as_str().unwrap().parse().unwrap()).collect()
}

fn libs(artifacts: &[&str]) -> String {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/maven-libs"));
    process::finish(script.args(artifacts), b"").succeeded().stdout.trim().into()
}
