keel_add_layer(models USES graph formats tokenizer FOLDERS arch hf layers)
