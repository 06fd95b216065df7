//! The registers that locks guard, which are in the same store as the locks.

use distlock::{Error, ErrorKind, Guard};
use distlock_tests::secs;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

const SWAP: &str = "
    with old as (select value from registers where name = $1),
        new as (insert into registers select $1, $2 where $2 is not null on conflict (name) do update set value = $2)
    select (select value from old)";

pub enum Registers {
    Redis,
    Postgres(PgPool),
}

/// A register's name, and the value to write to it, if any.
type Access = (String, Option<u64>);

impl Registers {
    pub fn at(url: &str) -> Self {
        match url.starts_with("postgres") {
            true => Self::Postgres(PgPoolOptions::new().connect_lazy(url).expect("a good URL")),
            false => Self::Redis,
        }
    }

    /// Gives their values from before. A read is guarded too: a connection of our own could be left on
    /// a demoted primary, and a fence must be up before its holder reads.
    pub async fn exchange(
        &self,
        guard: &Guard,
        is_exclusive: bool,
        accesses: &[Access],
    ) -> Result<Vec<Option<u64>>, Error> {
        let Self::Postgres(pool) = self else {
            let mut commands = redis::pipe();
            for (name, value) in accesses {
                match value {
                    Some(value) => commands.cmd("SET").arg(name).arg(value).arg("GET"),
                    None => commands.get(name),
                };
            }
            return guard.if_held(&commands).await;
        };
        let in_doubt = || Error::from_kind(ErrorKind::Indeterminate);
        let transaction = async {
            let mut tx = pool.begin().await.map_err(|_| in_doubt())?;
            if is_exclusive {
                guard.fence(&mut tx).await?;
            }
            let mut values = Vec::new();
            for (name, value) in accesses {
                let swap = sqlx::query_scalar(SWAP).bind(name).bind(value.map(|it| it as i64));
                let old: Option<i64> = swap.fetch_one(&mut *tx).await.map_err(|_| in_doubt())?;
                values.push(old.map(|it| it as u64));
            }
            tx.commit().await.map(|()| values).map_err(|_| in_doubt())
        };
        tokio::time::timeout(secs(3), transaction).await.unwrap_or_else(|_| Err(in_doubt()))
    }
}
