//! Drives the real binary with real clients. Every cluster is an offline dev cluster. `scripts/test` runs these.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod support;

mod access;
mod addons;
mod admission;
mod agents;
mod api;
mod appliance;
mod builtin_runtime;
mod care;
mod clients;
mod controllers;
mod description;
mod dev;
mod dns;
mod durability;
mod extensions;
mod host_network;
mod images;
mod ingress;
mod isolation;
mod kinds;
mod network_policies;
mod other_parts;
mod plugins;
mod pod_environment;
mod pods;
mod refusals;
mod reliability;
mod resources;
mod servers;
mod services;
mod static_pods;
mod streams;
mod volumes;
mod workloads;
