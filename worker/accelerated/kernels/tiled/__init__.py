"""The general core's convolutions. They compile slowly and few runs need them, so they are a library of their own."""
