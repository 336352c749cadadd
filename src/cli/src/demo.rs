//! A web server that says which pod answered.

use std::future::IntoFuture;

use coracle_network::Family;

const PORT: u16 = 8080;

pub async fn serve() -> anyhow::Result<()> {
    let pod = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let answer = format!("{} from {pod}\n", std::env::var("GREETING").unwrap_or("Hello".into()));
    let greet = move |method: axum::http::Method, uri: axum::http::Uri| async move {
        println!("{method} {uri}");
        answer
    };
    let every_address =
        [Family::V6, Family::V4].map(|family| std::net::SocketAddr::new(family.everything().addr(), PORT));
    let (listener, stop) = (tokio::net::TcpListener::bind(&every_address[..]).await?, crate::stop_signal()?);
    println!("listening on port {PORT}");
    Ok(axum::serve(listener, axum::Router::new().fallback(greet)).with_graceful_shutdown(stop).into_future().await?)
}
