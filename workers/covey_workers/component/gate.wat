;; Lends the host the functions of wasi:http that only a component can call. It is instantiated in the
;; guest's store, so it can take the guest's requests, and it is linked to the real outgoing-handler.
;; It decides nothing: each export calls the import of the same name.
(component
  (import "wasi:http/types@0.2.0" (instance $types
    (export "outgoing-request" (type $request (sub resource)))
    (export "request-options" (type (sub resource)))
    (export "future-incoming-response" (type (sub resource)))
    (type $scheme' (variant (case "HTTP") (case "HTTPS") (case "other" string)))
    (export "scheme" (type $scheme (eq $scheme')))
    (type $dns' (record (field "rcode" (option string)) (field "info-code" (option u16))))
    (export "DNS-error-payload" (type $dns (eq $dns')))
    (type $alert' (record (field "alert-id" (option u8)) (field "alert-message" (option string))))
    (export "TLS-alert-received-payload" (type $alert (eq $alert')))
    (type $size' (record (field "field-name" (option string)) (field "field-size" (option u32))))
    (export "field-size-payload" (type $size (eq $size')))
    (type $error (variant
      (case "DNS-timeout") (case "DNS-error" $dns) (case "destination-not-found")
      (case "destination-unavailable") (case "destination-IP-prohibited") (case "destination-IP-unroutable")
      (case "connection-refused") (case "connection-terminated") (case "connection-timeout")
      (case "connection-read-timeout") (case "connection-write-timeout") (case "connection-limit-reached")
      (case "TLS-protocol-error") (case "TLS-certificate-error") (case "TLS-alert-received" $alert)
      (case "HTTP-request-denied") (case "HTTP-request-length-required")
      (case "HTTP-request-body-size" (option u64)) (case "HTTP-request-method-invalid")
      (case "HTTP-request-URI-invalid") (case "HTTP-request-URI-too-long")
      (case "HTTP-request-header-section-size" (option u32))
      (case "HTTP-request-header-size" (option $size))
      (case "HTTP-request-trailer-section-size" (option u32)) (case "HTTP-request-trailer-size" $size)
      (case "HTTP-response-incomplete") (case "HTTP-response-header-section-size" (option u32))
      (case "HTTP-response-header-size" $size) (case "HTTP-response-body-size" (option u64))
      (case "HTTP-response-trailer-section-size" (option u32)) (case "HTTP-response-trailer-size" $size)
      (case "HTTP-response-transfer-coding" (option string))
      (case "HTTP-response-content-coding" (option string)) (case "HTTP-response-timeout")
      (case "HTTP-upgrade-failed") (case "HTTP-protocol-error") (case "loop-detected")
      (case "configuration-error") (case "internal-error" (option string))))
    (export "error-code" (type (eq $error)))
    (export "[method]outgoing-request.scheme"
      (func (param "self" (borrow $request)) (result (option $scheme))))
    (export "[method]outgoing-request.set-scheme"
      (func (param "self" (borrow $request)) (param "scheme" (option $scheme)) (result (result))))
    (export "[method]outgoing-request.authority"
      (func (param "self" (borrow $request)) (result (option string))))
    (export "[method]outgoing-request.set-authority"
      (func (param "self" (borrow $request)) (param "authority" (option string)) (result (result))))
    (export "[method]outgoing-request.path-with-query"
      (func (param "self" (borrow $request)) (result (option string))))
    (export "[method]outgoing-request.set-path-with-query"
      (func (param "self" (borrow $request)) (param "path-with-query" (option string)) (result (result))))))
  (alias export $types "outgoing-request" (type $request))
  (alias export $types "request-options" (type $options))
  (alias export $types "future-incoming-response" (type $future))
  (alias export $types "scheme" (type $scheme))
  (alias export $types "error-code" (type $error))
  (type $handle (func (param "request" (own $request)) (param "options" (option (own $options)))
    (result (result (own $future) (error $error)))))
  (import "wasi:http/outgoing-handler@0.2.0" (instance $handler (export "handle" (func (type $handle)))))

  ;; A call passes at most one string, so one buffer serves, after the 64 bytes that hold results.
  (core module $Memory
    (memory (export "memory") 2)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 64)))
  (core instance $memory (instantiate $Memory))
  (alias core export $memory "memory" (core memory $mem))
  (alias core export $memory "realloc" (core func $realloc))

  (core func $drop (canon resource.drop $request))
  (core func $handle (canon lower (func $handler "handle") (memory $mem) (realloc $realloc)))
  (core func $scheme
    (canon lower (func $types "[method]outgoing-request.scheme") (memory $mem) (realloc $realloc)))
  (core func $set-scheme
    (canon lower (func $types "[method]outgoing-request.set-scheme") (memory $mem)))
  (core func $authority
    (canon lower (func $types "[method]outgoing-request.authority") (memory $mem) (realloc $realloc)))
  (core func $set-authority
    (canon lower (func $types "[method]outgoing-request.set-authority") (memory $mem)))
  (core func $path-with-query
    (canon lower (func $types "[method]outgoing-request.path-with-query") (memory $mem) (realloc $realloc)))
  (core func $set-path-with-query
    (canon lower (func $types "[method]outgoing-request.set-path-with-query") (memory $mem)))

  (core module $Calls
    (import "" "drop" (func $drop (param i32)))
    (import "" "handle" (func $handle (param i32 i32 i32 i32)))
    (import "" "scheme" (func $scheme (param i32 i32)))
    (import "" "set-scheme" (func $set-scheme (param i32 i32 i32 i32 i32) (result i32)))
    (import "" "authority" (func $authority (param i32 i32)))
    (import "" "set-authority" (func $set-authority (param i32 i32 i32 i32) (result i32)))
    (import "" "path-with-query" (func $path-with-query (param i32 i32)))
    (import "" "set-path-with-query" (func $set-path-with-query (param i32 i32 i32 i32) (result i32)))
    (func (export "handle") (param i32 i32 i32) (result i32)
      (call $handle (local.get 0) (local.get 1) (local.get 2) (i32.const 0)) (i32.const 0))
    (func (export "scheme") (param i32) (result i32)
      (call $scheme (local.get 0) (i32.const 0)) (call $drop (local.get 0)) (i32.const 0))
    (func (export "set-scheme") (param i32 i32 i32 i32 i32) (result i32)
      (call $set-scheme (local.get 0) (local.get 1) (local.get 2) (local.get 3) (local.get 4))
      (call $drop (local.get 0)))
    (func (export "authority") (param i32) (result i32)
      (call $authority (local.get 0) (i32.const 0)) (call $drop (local.get 0)) (i32.const 0))
    (func (export "set-authority") (param i32 i32 i32 i32) (result i32)
      (call $set-authority (local.get 0) (local.get 1) (local.get 2) (local.get 3))
      (call $drop (local.get 0)))
    (func (export "path-with-query") (param i32) (result i32)
      (call $path-with-query (local.get 0) (i32.const 0)) (call $drop (local.get 0)) (i32.const 0))
    (func (export "set-path-with-query") (param i32 i32 i32 i32) (result i32)
      (call $set-path-with-query (local.get 0) (local.get 1) (local.get 2) (local.get 3))
      (call $drop (local.get 0))))
  (core instance $calls (instantiate $Calls (with "" (instance
    (export "drop" (func $drop)) (export "handle" (func $handle))
    (export "scheme" (func $scheme)) (export "set-scheme" (func $set-scheme))
    (export "authority" (func $authority)) (export "set-authority" (func $set-authority))
    (export "path-with-query" (func $path-with-query)) (export "set-path-with-query" (func $set-path-with-query))))))

  (func $handle (type $handle) (canon lift (core func $calls "handle") (memory $mem)))
  (func $scheme (param "request" (borrow $request)) (result (option $scheme))
    (canon lift (core func $calls "scheme") (memory $mem)))
  (func $set-scheme (param "request" (borrow $request)) (param "to" (option $scheme)) (result (result))
    (canon lift (core func $calls "set-scheme") (memory $mem) (realloc $realloc)))
  (func $authority (param "request" (borrow $request)) (result (option string))
    (canon lift (core func $calls "authority") (memory $mem)))
  (func $set-authority (param "request" (borrow $request)) (param "to" (option string)) (result (result))
    (canon lift (core func $calls "set-authority") (memory $mem) (realloc $realloc)))
  (func $path-with-query (param "request" (borrow $request)) (result (option string))
    (canon lift (core func $calls "path-with-query") (memory $mem)))
  (func $set-path-with-query (param "request" (borrow $request)) (param "to" (option string)) (result (result))
    (canon lift (core func $calls "set-path-with-query") (memory $mem) (realloc $realloc)))
  (instance $gate
    (export "handle" (func $handle))
    (export "scheme" (func $scheme)) (export "set-scheme" (func $set-scheme))
    (export "authority" (func $authority)) (export "set-authority" (func $set-authority))
    (export "path-with-query" (func $path-with-query)) (export "set-path-with-query" (func $set-path-with-query)))
  (export "covey:http/gate" (instance $gate)))
