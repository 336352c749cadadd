//! A pod's stop before the machine goes down.

use anyhow::Context;
use coracle_api::access::OrEmpty;

use super::Worker;
use crate::pod::Ending;
use crate::pod::plan::Step;

impl Worker {
    /// A pod that always restarts keeps its status, and runs again after the boot. Any other fails, since its
    /// containers' exit codes would pass interrupted work off as done.
    pub(super) async fn halt(&mut self) -> anyhow::Result<()> {
        let mut sandbox = self.sandbox.borrow_and_update().clone();
        let runs = sandbox.containers.iter().any(|container| container.exit.is_none());
        if runs && self.pod.spec.or_empty().restart_policy.or_empty() != "Always" {
            let message = "Pod was terminated in response to imminent node shutdown.".into();
            self.ending.get_or_insert(Ending::disruption("Terminated", message, None));
        }
        while !self.situation(&sandbox, true).is_over() {
            for step in self.situation(&sandbox, true).plan().steps {
                match step {
                    Step::Stop { id, name, grace, message } => self.begin_stop(id, &name, grace, message),
                    Step::Forewarn { id, name } => self.begin_pre_stop(&id, &name),
                    _ => {}
                }
            }
            tokio::select! {
                changed = self.sandbox.changed() => changed.context("the sandbox was removed")?,
                stopped = self.running.next_stopped() => stopped?,
            }
            sandbox = self.sandbox.borrow_and_update().clone();
        }
        if sandbox.running {
            self.take(Step::StopSandbox).await?;
        }
        while self.ending.is_some() && !self.desired.borrow().removed {
            let pod = self.desired.borrow_and_update().pod.clone();
            self.learn(Some(pod));
            if self.report(&sandbox, false).await? {
                break;
            }
            self.desired.changed().await?;
        }
        Ok(())
    }
}
