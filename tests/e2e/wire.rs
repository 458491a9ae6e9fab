//! Bytes that no well-behaved client sends.

use cubegate_tests::assert_contains;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::site;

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
    socket.read_to_end(&mut reply).await.unwrap();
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

#[tokio::test]
async fn damaged_calls_never_panic() {
    let site = site();
    let gateway = site.gateway(&[]);
    let handle =
        [&[12, 0, 1, 12, 0, 1, 11, 0, 1][..], &frame(&[7; 16]), &[11, 0, 2], &frame(&[7; 16]), &[0, 0]]
            .concat();
    let arguments =
        [&[12, 0, 1][..], &handle, &[11, 0, 2], &frame(b"SELECT 1"), &[13, 0, 3, 11, 11, 0, 0, 0, 0, 0, 0]]
            .concat();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..500 {
        let name = random
            .choice(["ExecuteStatement", "FetchResults", "GetTables", "GetInfo", "CloseOperation"])
            .unwrap();
        let mut message = call(name, &arguments);
        for _ in 0..random.usize(..4) {
            let place = random.usize(1..message.len());
            message[place] = if random.bool() { random.u8(..) } else { random.u8(..17) };
        }
        message.truncate(message.len() - random.usize(..2) * random.usize(..40));
        let bytes = if round % 2 == 0 { message } else { [login(), frame(&message)].concat() };
        assert_ne!(reply_to(&gateway.address, &bytes).await, "", "round {round}");
    }
    assert!(!std::fs::read_to_string(site.path("servers.log")).unwrap().contains("panicked"));
    assert_eq!(gateway.session("ann").await.run("SELECT 1").await, "1");
}
