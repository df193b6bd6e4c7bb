name: "__NAME__"
version: "0.1.0"
runtime: tool
idempotent: true  # calling it twice does no harm, so calls may overlap and are rerun after a crash
