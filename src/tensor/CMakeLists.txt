keel_add_layer(tensor USES os FOLDERS codecs)
