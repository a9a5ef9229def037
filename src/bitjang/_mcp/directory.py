"""The resources and prompts of the servers: their lists, and which server has which."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._runtime.remote import in_thread_if_large
from .._upstream.messages import INVALID_PARAMS, Message, error_reply, log, member
from .._upstream.tool_list import read_pages
from .backend import Backend
from .backends import Backends, succeeded, wait_for_most
from .listing import Share, well_typed

_MAX_LINKS = 10_000


class ListMethod(NamedTuple):
    feature: str
    # This member of the result holds the entries, and this member of an entry identifies it.
    key: str
    name: str


_RESOURCES, _TEMPLATES, _PROMPTS = "resources/list", "resources/templates/list", "prompts/list"
LISTS = {
    _RESOURCES: ListMethod("resources", "resources", "uri"),
    _TEMPLATES: ListMethod("resources", "resourceTemplates", "uriTemplate"),
    _PROMPTS: ListMethod("prompts", "prompts", "name"),
}


class Directory:
    """Where only one server is granted a feature, all of it goes there and nothing is kept."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        # Each server's last list, by the method and the server's name.
        self._lists: dict[tuple[str, str], dict[str, Message]] = {}
        # The server whose result first linked to each resource.
        self._links: dict[str, str] = {}
        self._cursors: dict[str, list[Any]] = {}

    async def answer(self, request: Message) -> Message:
        """The reply to one of `LISTS`. Raises `NoAnswer`."""
        method = request["method"]
        kind, granted = LISTS[method], self._backends.granted(LISTS[method].feature)
        if len(granted) == 1:
            return await self._one_page(granted[0], request)
        answered = await self._read(method)
        entries = [
            {**self._lists[method, backend.name][own], kind.name: shown}
            for shown, (backend, own) in self._owners(method).items()
            if backend in answered
        ]
        return {"result": {kind.key: entries}}

    async def route(self, feature: str, params: Message) -> tuple[Backend, Message] | None:
        """The server that has the resource or prompt in `params`, and those in its own names."""
        granted = self._backends.granted(feature)
        if len(granted) == 1:
            return granted[0], params
        holder = params.get("ref", params)
        key = "name" if feature == "prompts" else "uri"
        if not isinstance(wanted := member(holder, key), str):
            return None
        if (found := self._find(feature, wanted)) is None:
            for method in (each for each in LISTS if LISTS[each].feature == feature):
                await self._read(method)
            found = self._find(feature, wanted) or self._find_by_scheme(feature, wanted)
        if found is None:
            return None
        renamed = {**holder, key: found[1]}
        return found[0], renamed if holder is params else {**params, "ref": renamed}

    def not_found(self, params: Message) -> Message:
        reply = error_reply(INVALID_PARAMS, "no server has this resource or prompt")
        if "uri" in params:
            reply["error"]["data"] = {"uri": params["uri"]}
        return reply

    def note_links(self, backend: Backend, content: list[Any]) -> None:
        """A result may link to a resource that no list has."""
        if backend.is_one_of_several and "resources" in backend.connection.features:
            for block in content:
                if isinstance(uri := member(block, "uri") or member(block, "resource", "uri"), str):
                    self._links.setdefault(uri, backend.name)
            while len(self._links) > _MAX_LINKS:
                del self._links[next(iter(self._links))]

    async def _one_page(self, backend: Backend, request: Message) -> Message:
        connection, sent = backend.connection, member(request, "params", "cursor")
        reply = await connection.request_within(connection.start_timeout, request)
        if sent is None or len(self._cursors.get(request["method"], ())) > _MAX_LINKS:
            self._cursors[request["method"]] = []
        seen = self._cursors.setdefault(request["method"], [])
        if sent in seen:  # The client has gone back to an earlier page.
            del seen[seen.index(sent) :]
        seen.append(sent)
        if "result" in reply and reply["result"].get("nextCursor") in [None, *seen]:
            reply["result"].pop("nextCursor", None)
        return reply

    async def _read(self, method: str) -> list[Backend]:
        """Reads this list from each server that is granted it, and gives those that did not fail.

        One that is slow keeps its last list. The client is told if the late one differs.
        """
        feature, key, name = LISTS[method]
        granted, given_up = self._backends.granted(feature), False

        async def read(backend: Backend) -> None:
            connection, listed = backend.connection, {}
            await connection.ready()
            if backend.offers(feature):
                listed = await read_pages(connection, method, key, name, connection.start_timeout)
            usable = await in_thread_if_large(listed, _usable, listed, len(granted))
            if left_out := len(listed) - len(usable):
                log(f"bitjang: left out {left_out} {key} of {backend.name}: too large or deep")
            before = self._lists.get((method, backend.name), {})
            self._lists[method, backend.name] = usable
            if given_up and usable != before:
                backend.announce_lists()

        work = {each: each.spawn(read(each)) for each in granted}
        await wait_for_most(work)
        given_up = True
        for backend, task in work.items():
            backend.missed |= backend.late and backend.connection.hello is None
            if task.done() and not task.cancelled() and task.exception():
                log(f"bitjang: left out the {key} of {backend.name}: {task.exception()}")
        return [backend for backend, task in work.items() if succeeded(task) or not task.done()]

    def _owners(self, method: str) -> dict[str, tuple[Backend, str]]:
        """For each name that the client sees, its server and its name there.

        Where two servers have a name, the first in the policy keeps it. The other's prompt becomes
        `SERVER.NAME`, and its resource is left out.
        """
        owners: dict[str, tuple[Backend, str]] = {}
        for backend in self._backends.granted(LISTS[method].feature):
            for own in self._lists.get((method, backend.name), ()):
                renamed = method == _PROMPTS and own in owners
                owners.setdefault(f"{backend.name}.{own}" if renamed else own, (backend, own))
        return owners

    def _find(self, feature: str, wanted: str) -> tuple[Backend, str] | None:
        if feature == "prompts":
            return self._owners(_PROMPTS).get(wanted)
        templates = self._owners(_TEMPLATES)
        if found := self._owners(_RESOURCES).get(wanted) or templates.get(wanted):
            return found
        for backend in self._backends.granted(feature):
            if self._links.get(wanted) == backend.name:
                return backend, wanted
        fitting = [each for each in templates if wanted.startswith(each.partition("{")[0])]
        best = max(fitting, key=lambda each: len(each.partition("{")[0]), default=None)
        return None if best is None else (templates[best][0], wanted)

    def _find_by_scheme(self, feature: str, uri: str) -> tuple[Backend, str] | None:
        """A URI can say something private, so it is never tried on one server after another."""
        scheme = f"{uri.partition(':')[0]}:"
        users = [
            backend
            for backend in self._backends.granted(feature)
            for method in (_RESOURCES, _TEMPLATES)
            if any(own.startswith(scheme) for own in self._lists.get((method, backend.name), ()))
        ]
        return (users[0], uri) if feature == "resources" and len(set(users)) == 1 else None


def _usable(listed: dict[str, Message], servers: int) -> dict[str, Message]:
    """Clients require a name, so an entry that has none is called by its URI."""
    share = Share(servers)
    named = {own: {"name": own, **well_typed(each)} for own, each in listed.items()}
    return {own: entry for own, entry in named.items() if share.admits(entry)}
