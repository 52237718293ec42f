keel_add_layer(capi USES chat scheduler)
