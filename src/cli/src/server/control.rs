//! Starts the controllers and the scheduler.

use std::sync::Arc;

use coracle_api::User;
use coracle_apiserver::Api;
use coracle_client::{Caches, driver};
use coracle_host::tasks::Tasks;

use super::Options;

#[derive(clap::Args)]
pub struct ControlOptions {}

pub fn start(options: &Options, api: &Arc<Api>, caches: &Caches, tasks: &Tasks) -> anyhow::Result<()> {
    let controllers = coracle_controllers::all(api.root_authority()).into_iter().chain(api.controllers());
    for controller in controllers.filter(|_| !options.disable_controller_manager) {
        let user = User::new(
            format!("system:serviceaccount:kube-system:{}", controller.name()),
            &["system:serviceaccounts", "system:serviceaccounts:kube-system"],
        );
        driver::start(controller, api.client(user, "kube-controller-manager"), caches, tasks);
    }
    if !options.disable_scheduler {
        driver::start(
            Arc::new(coracle_scheduler::Scheduler),
            api.client(User::new("system:kube-scheduler", &[]), "kube-scheduler"),
            caches,
            tasks,
        );
    }
    Ok(())
}
