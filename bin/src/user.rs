//! `cubegate user` edits the file of users for `authentication = FILE`.

use anyhow::{Context, Result, ensure};

use crate::client::Format;
use crate::{ctl, deployment};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    deployment: deployment::Arguments,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a user
    Add {
        name: String,
        /// A group that the user is in; repeat it for several
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        #[command(flatten)]
        password: Password,
    },
    /// Remove a user, whose objects stay but never pass to a new user of that name
    Remove { name: String },
    /// Change a user's password
    Passwd {
        name: String,
        #[command(flatten)]
        password: Password,
    },
    /// Replace a user's groups
    Groups { name: String, groups: Vec<String> },
    /// List the users and their groups
    List {
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
}

#[derive(clap::Args)]
struct Password {
    /// Read the password from standard input instead of asking for it
    #[arg(long)]
    password_stdin: bool,
}

impl Password {
    fn read(self) -> Result<String> {
        if self.password_stdin {
            let text = std::io::read_to_string(std::io::stdin()).context("cannot read the password")?;
            return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
        }
        let ask = |prompt| {
            rpassword::prompt_password(prompt).context("cannot ask for the password; use --password-stdin")
        };
        let password = ask("Password: ")?;
        ensure!(password == ask("Once more: ")?, "the passwords differ");
        Ok(password)
    }
}

pub fn run(Arguments { action, deployment }: Arguments) -> Result<()> {
    let file = deployment.open()?.users_file()?;
    match action {
        Action::Add { name, groups, password } => file.add(&name, &password.read()?, groups)?,
        Action::Remove { name } => file.remove(&name)?,
        Action::Passwd { name, password } => file.set_password(&name, &password.read()?)?,
        Action::Groups { name, groups } => file.set_groups(&name, groups)?,
        Action::List { format } => ctl::print(
            format,
            ["name", "groups"],
            file.list()?.into_iter().map(|(name, groups)| [name, groups.join(",")]),
        )?,
    }
    Ok(())
}
