use std::any::Any;
use std::sync::Arc;

use coracle_api::time::Timestamp;

use super::{Question, Series};
use crate::{Event, Request};

/// What one plan leaves for the next of its key. A restart loses it, so nothing that must last belongs here.
pub type Memo = Arc<dyn Any + Send + Sync>;

/// What a controller wants done. It leaves the driver no choices.
#[derive(Debug, Default)]
pub struct Plan {
    /// The steps of a stage run together. A stage runs only if those before it succeeded.
    pub stages: Vec<Vec<Step>>,
    /// Plan again then, even if nothing changes.
    pub wake_at: Option<Timestamp>,
    /// Recorded whether or not the steps succeed.
    pub events: Vec<Event>,
    /// Kept whether or not the steps succeed. A plan without one forgets the last.
    pub memo: Option<Memo>,
    /// If there are any, the rest of the plan is dropped, and the planner is called again with the answers.
    pub questions: Vec<Question>,
}

#[derive(Debug)]
pub struct Step {
    pub request: Request,
    /// `{name}` in its message stands for the name of the object that was written.
    pub on_success: Option<Event>,
    /// The error is appended to its message.
    pub on_failure: Option<Event>,
    pub counted_in: Option<Series>,
    /// Runs if this one succeeds, whatever becomes of the rest of the stage.
    pub next: Option<Box<Step>>,
}

impl From<Request> for Step {
    fn from(request: Request) -> Self {
        Self { request, on_success: None, on_failure: None, counted_in: None, next: None }
    }
}

impl Request {
    pub fn followed_by(self, next: impl Into<Step>) -> Step {
        Step { next: Some(Box::new(next.into())), ..self.into() }
    }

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

    pub fn asking(questions: Vec<Question>) -> Self {
        Self { questions, ..Self::default() }
    }

    pub fn noting(mut self, events: impl IntoIterator<Item = Event>) -> Self {
        self.events.extend(events);
        self
    }

    pub fn remembering(self, memo: impl Any + Send + Sync) -> Self {
        Self { memo: Some(Arc::new(memo)), ..self }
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
        let chain = |first| std::iter::successors(Some(first), |step: &&Step| step.next.as_deref());
        self.stages.iter().flatten().flat_map(chain).map(|step| &step.request)
    }
}
