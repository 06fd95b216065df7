//! The attribute and the layers, used as a web service uses them.

mod attribute_drops;
mod attribute_finishing;
mod attribute_generated;
mod attribute_items;
mod attribute_lints;
mod attribute_options;
mod attribute_returns;
mod computed_keys;
mod future_sizes;
mod keys;
mod layer_disconnects;
mod layer_passthrough;
mod layer_paths;
mod layer_rejections;
mod layer_sharing;
mod own_tls;
mod public_types;
mod reentry;
mod service_layer;
mod site;
mod support;
