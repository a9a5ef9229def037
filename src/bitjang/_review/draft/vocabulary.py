"""The English words that a draft goes by, each in the singular."""

from __future__ import annotations

from ..._base.words import word_set

ENDS_IN_S = word_set("alias aws dns news postgres redis sms")

# What a tool does, by the verb in its name.
READS = word_set(
    "analyse analyze browse calculate check compare compute convert count crawl describe diff "
    "echo estimate explain fetch find get glob grep inspect list log lookup peek poll preview "
    "query read retrieve return scrape search select show status summarise summarize translate "
    "validate view wait"
)
DESTROYS = word_set(
    "cancel clear delete destroy drop erase kill prune purge remove revoke rm rmdir terminate "
    "trash truncate uninstall unlink wipe"
)
SENDS = word_set(
    "announce broadcast comment dm email forward invite mail message notify post publish push "
    "reply respond send share sms submit tweet upload"
)
PAYS = word_set(
    "book buy charge deposit donate order pay payout purchase refund reserve sell subscribe swap "
    "trade transfer wire withdraw"
)
RUNS = word_set("bash call eval evaluate exec execute install invoke launch run shell spawn")
# These make something new, and leave what exists as it is.
ADDS = word_set("add append create draft insert make new note record remember")
_CHANGES = word_set(
    "apply approve archive assign change checkin checkout click close commit copy deploy disable "
    "download edit enable export fill grant import login mark merge modify move navigate open "
    "patch put rename replace reset restart restore save schedule set start stop store sync "
    "toggle trigger update upsert write"
)
VERBS = READS | DESTROYS | SENDS | PAYS | RUNS | ADDS | _CHANGES
# One of the first gives way to a later verb of the second, as in `order_get` and `log_delete`.
ALSO_NOUNS = word_set(
    "book call charge check comment commit deposit diff dm draft email invite list log mail "
    "message note order payout poll post query record refund schedule search shell sms status "
    "store trade transfer tweet view"
)
PLAIN_VERBS = DESTROYS | word_set(
    "add create edit fetch find get insert read send set update write"
)
NEVER_NOUNS = word_set("create delete destroy erase execute mark modify purge remove send wipe")

# What a tool works on, by the other words of its name and description.
MESSAGES = word_set(
    "announcement chat comment dm email invitation invite mail message notification post reply "
    "sms tweet"
)
MAIL = word_set("calendar email event gmail inbox mail mailbox meeting outlook smtp")
MONEY = word_set(
    "bank bill booking charge fund invoice money order payment payout refund reservation "
    "subscription transaction transfer"
)
# To add one of these gives someone access, or sets off more than the call shows.
POWERS = word_set(
    "access account acl admin automation collaborator credential cron deployment filter "
    "forwarding hook instance job key member password permission policy release role rule secret "
    "token trigger user webhook workflow"
)
WEB = word_set("bing brave duckduckgo internet online tavily web")
PROGRESS = word_set("health poll progress status wait")
SECRETS = word_set("credential env password secret vault")
# A file in one of these places is not on this machine.
ELSEWHERE = word_set("api blob bucket cloud drive dropbox endpoint github gitlab http remote")
DATABASES = {"sqlite": "sqlite", "postgres": "postgres", "postgresql": "postgres", "pg": "postgres"}
DATABASES |= {"mysql": "mysql", "mariadb": "mysql"}
# The `sql` rule cannot read these.
OTHER_DATABASES = word_set(
    "athena bigquery clickhouse databrick duckdb motherduck mssql oracle redshift snowflake trino"
)
OTHER_QUERIES = word_set("cypher graphql jql keyword mongo mongodb natural promql semantic vector")

# What an argument holds, by the last word of its name that is not one of these.
FILLERS = word_set("id identifier list name number handle slug str string text value array")
URLS = word_set("callback endpoint href link uri url webhook website")
FILES = word_set("cwd dir directory file filename filepath folder path pathname workdir")
# A folder that the other paths of the call start from.
ROOTS = word_set("base cwd project repo repository root workdir working workspace")
OUTPUTS = word_set("dest destination out output save")
NOT_FILES = word_set("json key url xpath")
COMMANDS = word_set("cmd cmdline command commandline")
CODE = word_set("code expression function javascript js program python script")
AMOUNTS = word_set("amount cent price total")
TIMES = word_set("at date datetime day deadline time timestamp timezone ts until")
QUERIES = word_set("keyword prompt q query question search term topic")
# These name whom a call reaches, but not what kind of address that is.
PEOPLE = word_set(
    "addressee assignee attendee bcc cc collaborator contact destination follower grantee guest "
    "invitee member participant receiver recipient reviewer subscriber to watcher with"
)
# These do so only in a tool that sends, pays or gives access.
PARTIES = word_set("address customer from group login person principal sender target team user")
# These name the kind too.
DESTINATIONS = {
    **dict.fromkeys(("email", "mailto"), "email"),
    "iban": "iban",
    **dict.fromkeys(("account", "beneficiary", "payee", "wallet"), "account"),
    **dict.fromkeys(("mobile", "msisdn", "phone", "telephone"), "phone"),
    **dict.fromkeys(("channel", "chat", "conversation", "room"), "channel"),
    **dict.fromkeys(("domain", "host", "hostname", "ip"), "host"),
    **dict.fromkeys(("org", "organisation", "organization", "owner"), "owner"),
    **dict.fromkeys(("remote", "repo", "repository"), "repo"),
    "bucket": "bucket",
    "queue": "queue",
    "username": "user",
}
# A token or a key that is described by one of these is no credential.
NOT_CREDENTIALS = word_set("coin currency cursor erc pagination symbol ticker")
ASSET_SIDES = word_set("base buy dst from input output quote sell source src target to")

# Lists that a user or their organisation keeps, with the kind that an entry's name or id has.
DIRECTORIES = {
    **dict.fromkeys(("colleague", "contact", "employee", "member", "teammate"), "user"),
    **dict.fromkeys(("beneficiary", "payee"), "account"),
    "channel": "channel",
}
# Anyone can become a user of a public service, so a list of users must be of one of these.
ORGANISATIONS = word_set("channel company organisation organization team workspace")
