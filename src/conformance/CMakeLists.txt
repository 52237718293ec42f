keel_add_layer(conformance USES backends exec)
