//! Makes the OpenAPI document from the handlers and their types.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use cubegate_protocol::{PRODUCT, VERSION};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, InfoBuilder, OpenApi, Ref, RefOr, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use super::failure::Failure;
use super::kylin::KylinFailure;
use super::{Api, Routes};

pub fn with_document(routes: Routes) -> Router<Arc<Api>> {
    let (router, mut document) = routes.split_for_parts();
    complete(&mut document);
    let text = Bytes::from(document.to_json().expect("it is plain data"));
    router.route("/api/v1/openapi.json", get(async move || ([(CONTENT_TYPE, "application/json")], text)))
}

/// Adds what all routes have alike.
fn complete(document: &mut OpenApi) {
    let about = "Times are milliseconds since 1970, in UTC.";
    document.info = InfoBuilder::new().title(PRODUCT).version(VERSION).description(Some(about)).build();
    let components = document.components.get_or_insert_default();
    components.schemas.extend([
        (Failure::name().into(), Failure::schema()),
        (KylinFailure::name().into(), KylinFailure::schema()),
    ]);
    for (name, scheme) in [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)] {
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
        document.security.get_or_insert_default().push(SecurityRequirement::new(name, [""; 0]));
    }
    for (path, item) in &mut document.paths.paths {
        let (failure, group) = match path.strip_prefix("/api/v1/") {
            Some(own) => (Failure::name(), own.split('/').next().unwrap_or_default()),
            None if path.starts_with("/kylin/") => (KylinFailure::name(), "kylin"),
            None => (Failure::name(), "monitoring"),
        };
        for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            operation.tags = Some(vec![group.to_owned()]);
            for response in operation.responses.responses.values_mut() {
                if let RefOr::T(success) = response {
                    success.description = "Success".into();
                }
            }
            let body = Content::new(Some(Ref::from_schema_name(failure.clone())));
            let refusal =
                ResponseBuilder::new().description("An error").content("application/json", body).build();
            operation.responses.responses.insert("default".to_owned(), RefOr::T(refusal));
        }
    }
}
