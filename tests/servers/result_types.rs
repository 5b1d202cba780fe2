//! Some poolers keep even an unnamed statement prepared, and PostgreSQL refuses to run one whose
//! result has changed its type. So no statement returns a `varchar`, which the wallet may widen.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::Buf;
use postgres::types::Type;

use super::use_every_command;
use crate::support::kafka::Version;
use crate::support::postgres::Postgres;
use crate::support::world::World;

/// The name and the type of each column that the server has returned.
type Columns = Arc<Mutex<Vec<(String, u32)>>>;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_statement_returns_a_type_that_widening_a_column_would_change() {
    let (mut world, columns) = (World::new(Version::V3), Columns::default());
    let port = listen(Arc::clone(&columns));
    let url = format!("postgres://postgres@127.0.0.1:{port}/{}?sslmode=disable", world.db.name);
    world.app = world.app.set("database-url", url);
    use_every_command(&world);

    let mut columns = columns.lock().unwrap().clone();
    assert!(columns.iter().any(|(name, _)| name == "display_name"));
    columns.retain(|(_, type_id)| *type_id == Type::VARCHAR.oid());
    columns.sort();
    columns.dedup();
    assert_eq!(columns, []);
}

/// Relays connections to the shared server, and returns the port.
fn listen(columns: Columns) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(("127.0.0.1", Postgres::shared().port)).unwrap();
            [&client, &server].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            let columns = Arc::clone(&columns);
            thread::spawn(move || {
                _ = relay_replies(&server, &client, &columns);
                client.shutdown(Shutdown::Both)
            });
        }
    });
    port
}

fn relay_replies(mut from: &TcpStream, mut to: &TcpStream, columns: &Columns) -> io::Result<()> {
    loop {
        let mut message = vec![0; 5];
        from.read_exact(&mut message)?;
        message.resize(1 + (&message[1..]).get_u32() as usize, 0);
        from.read_exact(&mut message[5..])?;
        if message[0] == b'T' {
            columns.lock().unwrap().extend(row_description(&message[5..]));
        }
        to.write_all(&message)?;
    }
}

fn row_description(mut body: &[u8]) -> Vec<(String, u32)> {
    let mut columns = Vec::new();
    for _ in 0..body.get_u16() {
        let name = body.copy_to_bytes(memchr::memchr(0, body).unwrap());
        // The name's end, the table and the column's number come first; sizes and a format last.
        body.advance(7);
        columns.push((String::from_utf8_lossy(&name).into_owned(), body.get_u32()));
        body.advance(8);
    }
    columns
}
