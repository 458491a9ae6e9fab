//! Reads the client's commands. It answers those that opensrv would get wrong, and passes on the others, checked.

use std::io;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::compute::ilike;
use bytes::Bytes;
use futures::{StreamExt, stream};
use mysql_common::constants::{CapabilityFlags, Command};
use mysql_common::io::ParseBuf;
use tokio::io::AsyncRead;
use tokio::sync::Mutex;
use tokio_util::io::StreamReader;

use super::columns::listed_field;
use super::connection::{Connection, quoted_name};
use super::failure::{
    EMPTY_QUERY, Failure, NO_CURSOR, Outcome, SYNTAX, TOO_MANY_PARAMETERS, UNKNOWN_COMMAND, utf8,
};
use super::lexer::{Lexed, Statements};
use super::outbox::header;
use super::prepared::ends_early;

enum Step {
    Answered,
    PassOn(Vec<u8>),
    Quit,
}

/// Returns opensrv's input: a login that it accepts, and then one packet for each read, since more would corrupt its
/// buffer.
pub fn checked_commands(connection: Arc<Mutex<Connection>>) -> impl AsyncRead + Send + Unpin {
    let flags = CapabilityFlags::CLIENT_PROTOCOL_41 | CapabilityFlags::CLIENT_SECURE_CONNECTION;
    let login = [&flags.bits().to_le_bytes()[..], &[0; 28], b"guard\0", &[1, 0]].concat();
    let commands = stream::unfold((connection, true), |(shared, is_first)| async move {
        let mut connection = shared.lock().await;
        if is_first {
            let _greeting_and_welcome = connection.wire.outbox.take();
        }
        let command = connection.next_for_opensrv().await?;
        drop(connection);
        Some((command, (shared, false)))
    });
    let packet =
        |payload: Vec<u8>| io::Result::Ok(Bytes::from([&header(payload.len(), 0)[..], &payload].concat()));
    StreamReader::new(stream::iter([login]).chain(commands).map(packet).boxed())
}

fn about_statement(command: Command, id: u32, rest: &[u8]) -> Step {
    Step::PassOn([&[command as u8][..], &id.to_le_bytes(), rest].concat())
}

impl Connection {
    /// Returns the next command for opensrv, or `None` to end the connection.
    async fn next_for_opensrv(&mut self) -> Option<Vec<u8>> {
        loop {
            self.wire.flush().await.ok()?;
            if self.error.as_ref().is_some_and(Failure::ends_connection) {
                return None;
            }
            match self.step().await {
                Ok(Step::Answered) => {}
                Ok(Step::PassOn(command)) => return Some(command),
                Ok(Step::Quit) => return None,
                Err(failure) => self.reply_failure(failure),
            }
        }
    }

    async fn step(&mut self) -> Outcome<Step> {
        if let Some(id) = self.agenda.to_close.pop() {
            return Ok(about_statement(Command::COM_STMT_CLOSE, id, &[]));
        } else if let Some(statement) = self.agenda.next_statement() {
            self.agenda.current = (statement?, None);
            return Ok(Step::PassOn(vec![Command::COM_QUERY as u8]));
        }
        self.process.turn_to(None);
        self.close_operation().await;
        let packet = self.wire.read_command().await?;
        let command = *packet.first().ok_or_else(ends_early)?;
        self.take_command(command, packet.slice(1..)).await
    }

    async fn take_command(&mut self, command: u8, body: Bytes) -> Outcome<Step> {
        let is = |known: Command| command == known as u8;
        if is(Command::COM_QUIT) {
            return Ok(Step::Quit);
        } else if is(Command::COM_QUERY) {
            self.take_query(body)?;
        } else if is(Command::COM_INIT_DB) {
            self.take_query(format!("USE {}", quoted_name(utf8(&body, "the database name")?)).into())?;
        } else if is(Command::COM_PROCESS_INFO) {
            self.take_query("SHOW PROCESSLIST".into())?;
        } else if is(Command::COM_PROCESS_KILL) {
            self.take_query(
                format!("KILL {}", ParseBuf(&body).checked_eat_u32_le().ok_or_else(ends_early)?).into(),
            )?;
        } else if is(Command::COM_STMT_PREPARE) {
            self.agenda.current = (only_statement(body)?, None);
            return Ok(Step::PassOn(vec![command]));
        } else if (Command::COM_STMT_EXECUTE as u8..=Command::COM_STMT_RESET as u8).contains(&command) {
            return self.take_statement_command(command, ParseBuf(&body));
        } else if is(Command::COM_STMT_FETCH) {
            return Err(
                NO_CURSOR.failure("there are no cursors: a statement's rows come when it is executed")
            );
        } else if is(Command::COM_FIELD_LIST) {
            let text = utf8(&body, "the table name")?;
            let (table, pattern) = text.split_once('\0').unwrap_or((text, ""));
            self.list_fields(table, pattern.trim_end_matches('\0')).await?;
        } else if is(Command::COM_PING) {
            self.ping().await?;
            self.wire.ok(0, self.status_flags(), 0);
        } else if is(Command::COM_RESET_CONNECTION) {
            self.forget_statements();
            self.reset().await?;
            self.reply_done(0);
        } else if is(Command::COM_CHANGE_USER) {
            self.change_user(&body).await?;
            self.forget_statements();
        } else if is(Command::COM_SET_OPTION) {
            let is_on = ParseBuf(&body).checked_eat_u16_le().ok_or_else(ends_early)? == 0;
            self.handshake.flags.set(CapabilityFlags::CLIENT_MULTI_STATEMENTS, is_on);
            self.reply_end_of_rows();
        } else if is(Command::COM_STATISTICS) {
            self.wire.outbox.push(self.process.all.statistics().as_bytes());
        } else {
            return Err(UNKNOWN_COMMAND.failure(format!("unknown command {command}")));
        }
        Ok(Step::Answered)
    }

    fn take_query(&mut self, query: Bytes) -> Outcome<()> {
        if query.trim_ascii().is_empty() {
            return Err(EMPTY_QUERY.failure("Query was empty"));
        }
        let allows_several = self.handshake.flags.contains(CapabilityFlags::CLIENT_MULTI_STATEMENTS);
        if !allows_several && Statements::new(query.clone()).nth(1).is_some() {
            return Err(
                SYNTAX.failure("syntax error: the client has not enabled multiple statements in one query")
            );
        }
        let mut statements = Statements::new(query).peekable();
        if statements.peek().is_none() {
            self.wire.ok(0, self.status_flags(), 0);
        }
        self.agenda.statements = Some(statements);
        Ok(())
    }

    /// Handles a command on a prepared statement. Closing one and sending long data have no reply, not even an error.
    fn take_statement_command(&mut self, command: u8, mut body: ParseBuf) -> Outcome<Step> {
        let id = body.checked_eat_u32_le().unwrap_or_default();
        if command == Command::COM_STMT_EXECUTE as u8 {
            self.agenda.current = self.prepared.bind(id, body)?;
            return Ok(about_statement(Command::COM_STMT_EXECUTE, id, &[0; 5]));
        } else if command == Command::COM_STMT_SEND_LONG_DATA as u8 {
            self.prepared.send_ahead(id, body);
        } else if command == Command::COM_STMT_CLOSE as u8 {
            self.agenda.to_close.push(id);
        } else {
            let _sent_ahead = self.prepared.reset(id)?;
            self.wire.ok(0, self.status_flags(), 0);
        }
        Ok(Step::Answered)
    }

    fn forget_statements(&mut self) {
        self.agenda.to_close = self.prepared.ids();
        self.clear_conditions();
    }

    async fn list_fields(&mut self, table: &str, pattern: &str) -> Outcome<()> {
        self.clear_conditions();
        let schema = self.describe(&format!("SELECT * FROM {}", quoted_name(table))).await?;
        let database = self.database().unwrap_or_default();
        let names = StringArray::from_iter_values(schema.fields().iter().map(|field| field.name()));
        let wanted = ilike(&names, &StringArray::new_scalar(if pattern.is_empty() { "%" } else { pattern }))?;
        for place in wanted.values().set_indices() {
            self.wire.outbox.push(&listed_field(&database, table, schema.field(place)));
        }
        self.reply_end_of_rows();
        Ok(())
    }
}

fn only_statement(text: Bytes) -> Outcome<Lexed> {
    let mut statements = Statements::new(text);
    let statement = statements.next().ok_or_else(|| EMPTY_QUERY.failure("Query was empty"))??;
    if statements.next().is_some() {
        return Err(SYNTAX.failure("syntax error: only one statement can be prepared at a time"));
    } else if statement.parameters > u16::MAX.into() {
        return Err(TOO_MANY_PARAMETERS.failure(format!("a statement has at most {} parameters", u16::MAX)));
    }
    Ok(statement)
}
