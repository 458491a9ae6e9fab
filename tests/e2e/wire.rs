//! Bytes that no well-behaved client sends.

use std::time::Duration;

use cubegate_tests::{Server, Site, assert_contains, mysql};
use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::site;

const HANG: Duration = Duration::from_secs(60);

fn frame(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn login() -> Vec<u8> {
    [&[1][..], &frame(b"PLAIN"), &[5], &frame(b"\0ann\0password")].concat()
}

fn call(name: &str, arguments: &[u8]) -> Vec<u8> {
    [&[0x80, 1, 0, 1][..], &frame(name.as_bytes()), &[0; 4], arguments].concat()
}

/// Everything that the server says before it closes the connection.
async fn reply_to(address: &str, bytes: &[u8]) -> String {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(bytes).await.unwrap();
    socket.shutdown().await.unwrap();
    let mut reply = Vec::new();
    tokio::time::timeout(HANG, socket.read_to_end(&mut reply)).await.expect("the server hangs").unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

#[tokio::test]
async fn bad_frames_get_an_error_that_names_the_cause() {
    let site = site();
    let gateway = site.gateway(&["frontend.thrift.max.message.size=100KB"]);
    let bystander = gateway.session("ann").await;
    let framed = |message: &[u8]| [login(), frame(message)].concat();
    let huge_string = [12, 0, 1, 11, 0, 2, 0x7f, 0xff, 0xff, 0xff];
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "this port speaks HiveServer2's binary Thrift"),
        ([&[1][..], &frame(b"GSSAPI")].concat(), "the only SASL mechanism here is PLAIN"),
        ([&[1][..], &frame(b"PLAIN"), &[5], &frame(b"ann")].concat(), "malformed SASL PLAIN message"),
        (vec![1, 0xff, 0xff, 0xff, 0xff], "a frame of 4294967295 bytes exceeds the limit of 65536 bytes"),
        (
            [login(), vec![0x7f, 0xff, 0xff, 0xff]].concat(),
            "a frame of 2147483647 bytes exceeds the limit of 100000 bytes",
        ),
        (call("OpenSession", &huge_string), "a message exceeds the limit of 100000 bytes"),
        (framed(b"nonsense"), "malformed Thrift message"),
        (framed(&call("OpenSession", &huge_string)), "malformed Thrift message"),
        (framed(&call("OpenSession", &[12, 0, 1])), "malformed Thrift message: it ends too early"),
        (framed(&call("OpenSession", &[12, 0, 99].repeat(30_000))), "malformed Thrift message"),
        (framed(&call("GetLog", &[0])), "Invalid method name: 'GetLog'"),
    ];
    for (bytes, cause) in cases {
        assert_contains(reply_to(&gateway.address, &bytes).await, cause);
    }
    assert_contains(
        bystander.fail(&format!("SELECT '{}'", "x".repeat(200_000))).await.message,
        "exceeds the limit of 100000 bytes",
    );
    assert_eq!(bystander.run("SELECT 1").await, "1");
}

/// Several of the messages in a row, of which each may be altered, cut short, replaced by noise or falsely framed.
fn damaged(random: &mut Rng, messages: &[Vec<u8>], framed: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..random.usize(1..5) {
        let mut message = random.choice(messages).unwrap().clone();
        match random.usize(..6) {
            0 => message.truncate(random.usize(..message.len())),
            1 => message = (0..random.usize(..80)).map(|_| random.u8(..)).collect(),
            2 | 3 => {
                for _ in 0..random.usize(1..4) {
                    let place = random.usize(..message.len());
                    message[place] = if random.bool() { random.u8(..) } else { random.u8(..32) };
                }
            }
            _ => {}
        }
        let mut message = framed(&message);
        match random.usize(..16) {
            0 => message.truncate(random.usize(..=message.len())),
            1 => message.iter_mut().take(random.usize(1..4)).for_each(|length| *length = 0xff),
            _ => {}
        }
        bytes.extend(message);
    }
    bytes
}

async fn assert_unharmed(site: &Site, gateway: &Server) {
    for log in [vec![site.path("servers.log")], site.files("home/logs")].concat() {
        assert!(!std::fs::read_to_string(log).unwrap().contains("panicked"));
    }
    assert_eq!(gateway.session("ann").await.run("SELECT 1").await, "1");
}

#[tokio::test]
async fn damaged_thrift_never_panics_or_hangs() {
    let site = site();
    let gateway = site.gateway(&["engine.share.level=SERVER"]);
    let handle =
        [&[12, 0, 1, 12, 0, 1, 11, 0, 1][..], &frame(&[7; 16]), &[11, 0, 2], &frame(&[7; 16]), &[0, 0]]
            .concat();
    let arguments =
        [&[12, 0, 1][..], &handle, &[11, 0, 2], &frame(b"SELECT 1"), &[13, 0, 3, 11, 11, 0, 0, 0, 0, 0, 0]]
            .concat();
    let mut calls = Vec::from(
        ["ExecuteStatement", "FetchResults", "GetTables", "GetInfo", "CloseOperation"]
            .map(|name| call(name, &arguments)),
    );
    calls.push(call("OpenSession", &[12, 0, 1, 8, 0, 1, 0, 0, 0, 9, 0, 0]));
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        reply_to(&gateway.address, &damaged(&mut random, &[login()], <[u8]>::to_vec)).await;
        reply_to(&gateway.address, &damaged(&mut random, &calls, <[u8]>::to_vec)).await;
        let reply =
            reply_to(&gateway.address, &[login(), damaged(&mut random, &calls, frame)].concat()).await;
        assert!(reply.starts_with('\u{5}'), "the login was not accepted: {reply}");
    }
    assert_unharmed(&site, &gateway).await;
}

#[tokio::test]
async fn damaged_mysql_never_panics_or_hangs() {
    let site = site();
    let gateway = site.gateway(&["engine.share.level=SERVER"]);
    let (login, first) = (mysql::login_without_password(), [1, 0, 0, 0]);
    let mut commands = Vec::from_iter((2..32).map(|code| [&[code][..], &first, &[0, 0]].concat()));
    commands.extend(
        [
            "\x03SELECT /*!1 1, */ _binary'\\0' # c; KILL 1",
            "\x03SET @a = {d '2024-02-29'}",
            "\x11bob\0\0system\0",
        ]
        .map(Vec::from),
    );
    // Each type of parameter, with bytes that suit most.
    commands.extend((0..20).chain(243..=255).map(|kind| {
        [&[mysql::EXECUTE][..], &first, &[0, 1, 0, 0, 0, 0, 1, kind, 0, 11, 232, 7, 2], &[9; 9]].concat()
    }));
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        reply_to(
            &gateway.mysql_address,
            &damaged(&mut random, &[login[4..].to_vec()], |payload| mysql::packet(1, payload)),
        )
        .await;
        // Hanging up at once would cancel the statements before their results are written.
        let mut peer = mysql::MysqlPeer::logged_in(&gateway.mysql_address).await;
        peer.send(
            [
                mysql::command(mysql::PREPARE, "SELECT ?"),
                damaged(&mut random, &commands, |payload| mysql::packet(0, payload)),
            ]
            .concat(),
        )
        .await;
        tokio::time::timeout(HANG, peer.hear_out()).await.expect("the server hangs");
    }
    assert_unharmed(&site, &gateway).await;
}
