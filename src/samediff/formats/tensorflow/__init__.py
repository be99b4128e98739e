"""TensorFlow's formats: GraphDef files and SavedModel folders."""
