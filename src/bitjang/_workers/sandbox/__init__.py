"""Confines workers with the Linux kernel. Planning is kept apart from enforcing.

In the application, `planner` gathers the facts: what the policy gives a tool (`grants`), where code
and state lie (`layout`), and what this kernel can do (`host`). From those, `plan` works out a
`Plan` with no I/O. `seccomp` compiles the filter for system calls. `proxy` is the tool's only way
to the network.

In the fork server, `server_setup` imports the tool, and `confined_process` applies the plan to each
worker. There are two tiers. Both use `landlock` for files, `seccomp_loader` for system calls, and
`syscall_handler` for the calls that Landlock does not cover. The namespace tier adds `namespaces`
and `mounts`. The Landlock tier is for hosts that forbid user namespaces.
"""
