use arrow::datatypes::SchemaRef;
use cubegate_protocol::hive::Client;
use cubegate_protocol::text::CellWriter;
use cubegate_protocol::{
    Backend, Error, Fetch, OpenSession, OperationHandle, Page, Request, Result, SessionHandle, Statement,
    User,
};

pub struct Session {
    pub client: Client,
    pub user: User,
    pub handle: SessionHandle,
}

/// A result as text, with `NULL` for NULL.
#[derive(Debug, PartialEq)]
pub struct Rows {
    pub schema: SchemaRef,
    pub cells: Vec<Vec<String>>,
}

impl Rows {
    pub fn of(page: &Page) -> Result<Self> {
        let mut cells = Vec::new();
        for batch in &page.batches {
            let writers =
                batch.columns().iter().map(|column| CellWriter::new(column)).collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                let texts = writers.iter().map(|writer| Ok(writer.text(row)?.unwrap_or("NULL".to_owned())));
                cells.push(texts.collect::<Result<_>>()?);
            }
        }
        Ok(Self { schema: page.schema.clone(), cells })
    }
}

impl Session {
    pub async fn open(address: &str, user: &str, request: OpenSession) -> Result<Self> {
        let (client, user) = (Client::new(address, "password"), User::new(user)?);
        Ok(Self { handle: client.open_session(&user, request).await?, client, user })
    }

    pub async fn start(&self, statement: impl Into<Statement>) -> Result<OperationHandle> {
        self.client.start(&self.user, self.handle, Request::Statement(statement.into())).await
    }

    pub async fn fetch(&self, operation: OperationHandle, max_rows: usize) -> Result<Page> {
        self.client.fetch(&self.user, operation, Fetch::next(max_rows)).await
    }

    /// Fetches all that is left, and closes the operation.
    pub async fn finish(&self, operation: OperationHandle) -> Result<Rows> {
        let mut all = self.fetch(operation, usize::MAX).await?;
        while !all.last {
            let page = self.fetch(operation, usize::MAX).await?;
            all.batches.extend(page.batches);
            all.last = page.last;
        }
        self.client.close_operation(&self.user, operation).await?;
        Rows::of(&all)
    }

    pub async fn try_run(&self, statement: impl Into<Statement>) -> Result<Rows> {
        self.finish(self.start(statement).await?).await
    }

    /// The rows, one on each line, with `|` between cells.
    pub async fn run(&self, sql: &str) -> String {
        let rows = self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"));
        Vec::from_iter(rows.cells.iter().map(|row| row.join("|"))).join("\n")
    }

    pub async fn run_all(&self, statements: &[&str]) {
        for sql in statements {
            self.run(sql).await;
        }
    }

    pub async fn fail(&self, sql: &str) -> Error {
        self.try_run(sql).await.expect_err(sql)
    }

    /// The same session, through another gateway.
    pub fn through(&self, address: &str) -> Self {
        Self { client: Client::new(address, "password"), user: self.user.clone(), handle: self.handle }
    }

    pub async fn close(self) {
        self.client.close_session(&self.user, self.handle).await.unwrap();
    }

    pub async fn log(&self, operation: OperationHandle) -> String {
        let all = Fetch { rewind: true, ..Fetch::next(1000) };
        self.client.fetch_log(&self.user, operation, all).await.unwrap().join("\n")
    }

    pub async fn engine_pid(&self) -> u32 {
        self.run("SELECT pid FROM system.engine").await.parse().unwrap()
    }
}
