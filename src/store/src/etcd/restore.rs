//! Puts a snapshot in the place of whatever cluster etcd holds.

use std::time::Duration;

use coracle_api::Revision;

use super::messages::{self, Transaction};
use super::{Etcd, layout, shared};
use crate::snapshot::Snapshot;
use crate::{Error, Keyring};

/// Within etcd's default limits for one transaction.
const MAX_OPERATIONS: usize = 100;
const MAX_BYTES: usize = 512 << 10;
/// A running server renews its lease more often.
const SILENCE: Duration = Duration::from_secs(6);

impl Etcd {
    /// The highest revision that a cluster here may have handed out. Fails while one of its servers runs.
    pub async fn last_revision(&self) -> Result<Option<Revision>, Error> {
        let last_write = || async { Ok::<_, Error>(self.0.get(layout::LAST).await?.map(|last| last.modified)) };
        if let Some(before) = last_write().await? {
            tokio::time::sleep(SILENCE).await;
            if last_write().await? != Some(before) {
                return Err(Error::Storage("a server still writes to this etcd; stop all of them first".into()));
            }
        }
        let (format, present) = self.0.range(messages::get(layout::FORMAT)).await?;
        let text = format.first().and_then(|pair| String::from_utf8(pair.value.clone()?).ok());
        Ok(text.and_then(|text| text.rsplit(' ').next()?.parse::<Revision>().ok()).map(|offset| present + offset))
    }

    /// Every object gets a revision above `floor`. Until it is done, no server starts.
    pub async fn restore(
        &self,
        snapshot: &Snapshot,
        floor: Revision,
        keyring: &Keyring,
        secret: &str,
        in_common: Vec<u8>,
    ) -> Result<(), Error> {
        let (mut transaction, mut operations) = (Transaction::default(), 0);
        transaction
            .put(layout::FORMAT, format!("{} {floor}", layout::RESTORING))
            .delete_all(layout::OBJECTS)
            .delete_all(layout::PORTS);
        self.0.transact(&mut transaction).await?;
        let mut ports = std::collections::HashSet::new();
        for (collection, object) in &snapshot.objects {
            let (key, value) = (layout::key(collection, &object.meta.key), layout::seal(keyring, collection, object)?);
            let claims = layout::port_keys(collection, object).into_iter().filter(|port| ports.insert(port.clone()));
            for (key, value) in
                Vec::from_iter(claims.map(|port| (port, key.clone().into_bytes()))).into_iter().chain([(key, value)])
            {
                if operations >= MAX_OPERATIONS || (operations > 0 && transaction.0.0.len() + value.len() > MAX_BYTES) {
                    operations = self.0.transact(&mut transaction).await.map(|_| 0)?;
                }
                transaction.put(&key, value);
                operations += 1;
            }
        }
        self.0.transact(&mut transaction).await?;
        transaction.put(layout::SHARED, shared::seal(secret, in_common)?).put(layout::FORMAT, layout::format(floor));
        self.0.transact(transaction.put(layout::LAST, "")).await.map(drop)
    }
}
