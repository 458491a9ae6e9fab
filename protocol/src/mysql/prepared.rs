//! Holds a connection's prepared statements. Each is planned anew when it runs, with its values, so it can use a cube.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use mysql_common::io::ParseBuf;
use mysql_common::value::Value;

use super::failure::{
    Failure, MALFORMED_PACKET, Outcome, PACKET_TOO_LARGE, TOO_MANY_STATEMENTS, UNKNOWN_STATEMENT,
    WRONG_ARGUMENTS,
};
use super::lexer::Lexed;
use super::parameters::ParameterType;

const MOST_STATEMENTS: usize = 16_382;
/// The most bytes for all statements' texts and all values that were sent ahead, together.
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct PreparedStatements {
    by_id: HashMap<u32, Prepared>,
    last_id: u32,
    bytes: usize,
}

struct Prepared {
    statement: Lexed,
    /// The parameters' types, which clients send only when they change.
    types: Vec<ParameterType>,
    sent_ahead: BTreeMap<usize, Vec<u8>>,
    /// Sending ahead has no reply, so its failure waits for the next execution.
    failure: Option<Failure>,
}

pub fn ends_early() -> Failure {
    MALFORMED_PACKET.failure("malformed packet: it ends too early")
}

impl PreparedStatements {
    pub fn add(&mut self, statement: Lexed) -> Outcome<u32> {
        if self.by_id.len() == MOST_STATEMENTS || self.bytes + statement.sql.len() > MOST_BYTES {
            let limit = format!("{MOST_STATEMENTS} prepared statements, of {MOST_BYTES} bytes in all");
            return Err(
                TOO_MANY_STATEMENTS.failure(format!("a connection holds at most {limit}; close some"))
            );
        }
        self.bytes += statement.sql.len();
        while self.last_id == 0 || self.by_id.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let id = self.last_id;
        self.last_id = id.wrapping_add(1);
        self.by_id.insert(
            id,
            Prepared { statement, types: Vec::new(), sent_ahead: BTreeMap::new(), failure: None },
        );
        Ok(id)
    }

    fn find(&mut self, id: u32) -> Outcome<&mut Prepared> {
        self.by_id
            .get_mut(&id)
            .ok_or_else(|| UNKNOWN_STATEMENT.failure(format!("there is no prepared statement {id}")))
    }

    pub fn ids(&self) -> Vec<u32> {
        self.by_id.keys().copied().collect()
    }

    pub fn close(&mut self, id: u32) {
        let _ = self.reset(id);
        self.bytes -= self.by_id.remove(&id).map_or(0, |prepared| prepared.statement.sql.len());
    }

    /// Takes the values that were sent ahead for a statement, or the failure to store them.
    pub fn reset(&mut self, id: u32) -> Outcome<Outcome<BTreeMap<usize, Vec<u8>>>> {
        let prepared = self.find(id)?;
        let (sent_ahead, failure) = (std::mem::take(&mut prepared.sent_ahead), prepared.failure.take());
        self.bytes -= sent_ahead.values().map(Vec::len).sum::<usize>();
        Ok(failure.map_or(Ok(sent_ahead), Err))
    }

    /// Stores part of a parameter's value. `body` follows the id in `COM_STMT_SEND_LONG_DATA`.
    pub fn send_ahead(&mut self, id: u32, mut body: ParseBuf) {
        let Some(prepared) = self.by_id.get_mut(&id) else { return };
        match body
            .checked_eat_u16_le()
            .map(usize::from)
            .filter(|index| *index < prepared.statement.parameters)
        {
            None => {
                prepared.failure =
                    Some(WRONG_ARGUMENTS.failure("data was sent for a parameter that the statement lacks"))
            }
            Some(_) if self.bytes + body.len() > MOST_BYTES => {
                prepared.failure = Some(
                    PACKET_TOO_LARGE.failure(format!("parameters exceed the limit of {MOST_BYTES} bytes")),
                );
            }
            Some(index) => {
                self.bytes += body.len();
                prepared.sent_ahead.entry(index).or_default().extend_from_slice(body.eat_all());
            }
        }
    }

    /// The statement and its values. `body` follows the id in `COM_STMT_EXECUTE`.
    pub fn bind(&mut self, id: u32, mut body: ParseBuf) -> Outcome<(Lexed, Option<RecordBatch>)> {
        let mut sent_ahead = self.reset(id)??;
        let Prepared { statement, types, .. } = self.find(id)?;
        // A wish for a cursor may be passed over: the rows then come at once.
        let _cursor_and_iterations = body.checked_eat(5).ok_or_else(ends_early)?;
        if statement.parameters == 0 {
            return Ok((statement.clone(), None));
        }
        let nulls = body.checked_eat(statement.parameters.div_ceil(8)).ok_or_else(ends_early)?;
        if body.checked_eat_u8().ok_or_else(ends_early)? != 0 {
            let (pairs, _) = body.checked_eat(2 * statement.parameters).ok_or_else(ends_early)?.as_chunks();
            *types = pairs.iter().copied().map(ParameterType::new).collect::<Outcome<_>>()?;
        } else if types.is_empty() {
            return Err(WRONG_ARGUMENTS.failure("the first execution must give the types of the parameters"));
        }
        let values = types.iter().enumerate().map(|(index, parameter)| {
            let value = match sent_ahead.remove(&index) {
                Some(bytes) => Value::Bytes(bytes),
                None if nulls[index / 8] & (1 << (index % 8)) != 0 => Value::NULL,
                None => parameter.read(&mut body)?,
            };
            Ok((index.to_string(), parameter.convert(value)?, true))
        });
        let row = RecordBatch::try_from_iter_with_nullable(values.collect::<Outcome<Vec<_>>>()?)?;
        Ok((statement.clone(), Some(row)))
    }
}
