keel_add_layer(conformance USES plan)
