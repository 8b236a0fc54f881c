"""Every private name of torch that Croupier uses, so that a change in torch lands in one place.

The one exception is `_cdata`, which `tensor_header.rs` reads and explains.
"""
