greeting: hello
service: true
# A field of the container, so that a test can misspell it.
pullField: imagePullPolicy
