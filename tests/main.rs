//! Drives the real binary with real clients. Every cluster is an offline dev cluster. `scripts/test` runs these.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod support;

mod access;
mod admission;
mod api;
mod clients;
mod controllers;
mod description;
mod dev;
mod durability;
mod images;
mod isolation;
mod kinds;
mod pod_environment;
mod pods;
mod refusals;
mod resources;
mod static_pods;
mod streams;
mod volumes;
mod workloads;
