"""The privacy-loss engine. docs/method.md has the argument that its bounds rest on."""
