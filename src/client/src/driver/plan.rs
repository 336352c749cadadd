use coracle_api::time::Timestamp;

use crate::{Event, Request};

/// What a controller wants done. It leaves the driver no choices.
#[derive(Debug, Default)]
pub struct Plan {
    /// The steps of a stage run together. A stage runs only if those before it succeeded.
    pub stages: Vec<Vec<Step>>,
    /// Plan again then, even if nothing changes.
    pub wake_at: Option<Timestamp>,
}

#[derive(Debug)]
pub struct Step {
    pub request: Request,
    /// `{name}` in its message stands for the name of the object that was written.
    pub on_success: Option<Event>,
    /// The error is appended to its message.
    pub on_failure: Option<Event>,
}

impl From<Request> for Step {
    fn from(request: Request) -> Self {
        Self { request, on_success: None, on_failure: None }
    }
}

impl Request {
    pub fn announced(self, on_success: Event) -> Step {
        Step { on_success: Some(on_success), ..self.into() }
    }
}

impl Step {
    pub fn or_warn(self, on_failure: Event) -> Self {
        Self { on_failure: Some(on_failure), ..self }
    }
}

impl Plan {
    pub fn of(steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        Self::default().then(steps)
    }

    /// Adds a stage.
    pub fn then(mut self, steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        self.stages.push(steps.into_iter().map(Into::into).collect());
        self
    }

    /// The earliest of the times that this is given counts.
    pub fn waking_at(mut self, time: Option<Timestamp>) -> Self {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
        self
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.stages.iter().flatten().map(|step| &step.request)
    }
}
