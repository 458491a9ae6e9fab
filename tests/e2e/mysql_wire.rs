//! The MySQL front, packet by packet. `tests/clients` has it with real clients.

use cubegate_tests::assert_contains;
use cubegate_tests::mysql::*;
use mysql_common::scramble::{scramble_native, scramble_sha256};

use crate::site;

#[tokio::test]
async fn either_kind_of_answer_is_checked() {
    let site = site();
    for user in ["right", "wrong", "none"] {
        let mut adding = site.command(&["user", "add", user, "--password-stdin"]);
        std::fs::write(site.path("password"), "right").unwrap();
        assert!(
            adding.stdin(std::fs::File::open(site.path("password")).unwrap()).status().unwrap().success()
        );
    }
    let gateway = site.gateway(&["authentication=FILE"]);
    let (address, refused) = (&gateway.mysql_address, "1045 wrong user name or password");
    for (user, password, expected) in
        [("right", "right", "OK"), ("wrong", "wrong", refused), ("none", "", refused)]
    {
        for plugin in ["caching_sha2_password", "mysql_native_password", "sha256_password"] {
            let mut peer = MysqlPeer::greeted(address).await;
            let answer = match plugin {
                "mysql_native_password" => scramble_native(&peer.nonce, password.as_bytes()).map(Vec::from),
                _ => scramble_sha256(&peer.nonce, password.as_bytes()).map(Vec::from),
            };
            let answer = answer.unwrap_or_default();
            peer.send(login(user, plugin, &answer)).await;
            if plugin == "sha256_password" || plugin == "mysql_native_password" && password.is_empty() {
                assert_eq!(peer.read().await[0], 0xfe, "the server names the method");
                peer.send(packet(3, &answer)).await;
            }
            if expected == "OK" && answer.len() == 32 {
                assert_eq!(peer.read().await, [1, 3]);
            }
            assert_eq!(peer.reply().await, expected, "{plugin} with '{password}'");
        }
    }
}

#[tokio::test]
async fn bad_packets_get_an_error_that_names_the_cause() {
    let site = site();
    let gateway = site.gateway(&[]);
    let logins = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "1156 this port speaks MySQL's protocol"),
        (vec![0xff, 0xff, 0xff, 1], "1153 a packet exceeds the limit of 131072 bytes"),
        (packet(1, &[0, 2, 0, 0, 1]), "1043 bad handshake"),
        (packet(1, &[0, 10, 0, 0]), "1043 this port does not offer TLS"),
        (login("ann?pool", "caching_sha2_password", &[]), "expected key=value after ? in the user name"),
        (login("ann?engine.memory=1TB", "caching_sha2_password", &[]), "belongs to the server"),
    ];
    for (bytes, cause) in logins {
        let mut peer = MysqlPeer::greeted(&gateway.mysql_address).await;
        peer.send(bytes).await;
        assert_contains(peer.reply().await, cause);
        assert!(peer.is_closed().await);
    }
    let mut peer = MysqlPeer::logged_in(&gateway.mysql_address).await;
    let commands = [
        (packet(0, &[]), "1835 malformed packet: it ends too early"),
        (command(0x7f, ""), "1047 unknown command 127"),
        (command(QUERY, " "), "1065 Query was empty"),
        (command(QUERY, b"SELECT \xff"), "1300 the statement is not UTF-8"),
        (command(QUERY, "SELECT 'open"), "1064 syntax error: a ' is not closed"),
        (command(PREPARE, "SELECT 1; SELECT 2"), "1064 syntax error: only one statement"),
        (command(PREPARE, format!("SELECT {}1", "?,".repeat(65_536))), "1390 a statement has at most 65535"),
        (command(EXECUTE, [9, 0, 0, 0]), "1243 there is no prepared statement 9"),
        (vec![0xff, 0xff, 0xff, 0], "1153 a packet exceeds the limit of 16000000 bytes"),
    ];
    for (bytes, cause) in commands {
        peer.send(bytes).await;
        assert_contains(peer.reply().await, cause);
    }
    assert!(peer.is_closed().await);
}

#[tokio::test]
async fn pipelined_commands_are_answered_in_order() {
    let site = site();
    let gateway = site.gateway(&[]);
    let mut peer = MysqlPeer::greeted(&gateway.mysql_address).await;
    let rounds = (100..200).flat_map(|number| {
        [command(QUERY, format!("SELECT {number}; SELECT nothing; SELECT 0")), command(PING, "")]
    });
    peer.send([login_without_password(), Vec::from_iter(rounds).concat(), command(QUIT, "")].concat()).await;
    assert_eq!(peer.reply().await, "OK");
    for number in 100..200 {
        let replies = [peer.reply().await, peer.reply().await, peer.reply().await];
        assert_eq!(
            replies,
            [&format!("\\x03{number}"), "1054 column 'nothing' not found (line 1, column 8)", "OK"]
        );
    }
    assert!(peer.is_closed().await);
}

#[tokio::test]
async fn a_prepared_statement_keeps_its_types_and_takes_data_ahead() {
    let site = site();
    let gateway = site.gateway(&[]);
    let mut peer = MysqlPeer::logged_in(&gateway.mysql_address).await;
    peer.send(command(PREPARE, "SELECT concat(?, '-', ?)")).await;
    let id = peer.read().await[1..5].to_vec();
    assert_eq!([peer.list().await.len(), peer.list().await.len()], [2, 1]);
    let execute = |rest: &[u8]| command(EXECUTE, [&id[..], &[0, 1, 0, 0, 0], rest].concat());
    let ahead = |index: u8, data: &[u8]| command(SEND_LONG_DATA, [&id[..], &[index, 0], data].concat());
    let (tiny, string) = (1, 254);
    let steps = [
        (execute(&[0, 0]), "1210 the first execution must give the types of the parameters"),
        (execute(&[0, 1, 17, 0, string, 0]), "1210 a parameter has the unknown type 17"),
        (execute(&[0, 1, tiny, 0x80, string, 0, 200, 1, b'a']), "\\x00\\x00\\x05200-a"),
        (execute(&[0, 0, 7, 1, b'b']), "\\x00\\x00\\x037-b"),
        (execute(&[2, 0, 7]), "\\x00\\x04"),
        ([ahead(1, b"c"), ahead(1, b"d"), execute(&[0, 0, 8])].concat(), "\\x00\\x00\\x048-cd"),
        (
            [ahead(2, b"e"), execute(&[2, 0, 7])].concat(),
            "1210 data was sent for a parameter that the statement lacks",
        ),
        (execute(&[0, 0, 7, 9]), "1835 malformed packet"),
        ([command(CLOSE, &id), execute(&[2, 0, 7])].concat(), "1243 there is no prepared statement"),
    ];
    for (bytes, expected) in steps {
        peer.send(bytes).await;
        let reply = peer.reply().await;
        assert!(reply.starts_with(expected), "{reply} is not {expected}");
    }
}

#[tokio::test]
async fn a_row_may_fill_or_exceed_one_packet() {
    let site = site();
    let gateway = site.gateway(&[]);
    let mut peer = MysqlPeer::logged_in(&gateway.mysql_address).await;
    // With the four bytes of its length, the second is exactly as long as a packet can be.
    for length in [0xff_fffa, 0xff_fffb, 0xff_fffc] {
        peer.send(command(QUERY, format!("SELECT repeat('x', {length} + value) FROM range(1)"))).await;
        peer.list().await;
        assert_eq!(Vec::from_iter(peer.list().await.iter().map(Vec::len)), [length + 4]);
    }
}
