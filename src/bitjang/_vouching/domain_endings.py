"""Endings that tell a site's name (`shop.com`) from a file's name (`notes.txt`) in text."""

from __future__ import annotations

from .._base.words import word_set

ONLY_FILES = word_set(
    "js ts cs go rb kt gz xz db jsx tsx txt csv tsv pdf doc docx xls xlsx ppt pptx json yml yaml "
    "toml xml htm html css png jpg jpeg gif svg log ini cfg conf sql cpp java php exe tar"
)
# These are top-level domains too, but far more often end the name of a file or a field.
MOSTLY_FILES = word_set("md py sh rs pl pm ps so tf mk ml cc id zip mov name email")
# A name with one of these endings is a site, however it is capitalised.
COMMON_DOMAINS = word_set(
    "com org net edu gov biz info app dev xyz top site online shop store tech cloud club live link "
    "click blog news pro icu vip work space website fun example co io ai"
)
# Country domains, and others that anyone can register under. Many are also words, so a capitalised
# one may just start a sentence after a missing space ("done.It works").
OTHER_DOMAINS = word_set(
    "ac ad ae af ag al am ao aq ar as at au aw ax az ba bb bd be bf bg bh bi bj bm bn bo br bs bt "
    "bw by bz ca cd cf cg ch ci ck cl cm cn cr cu cv cw cx cy cz de dj dk dm do dz ec ee eg er es "
    "et eu fi fj fk fm fo fr ga gd ge gf gg gh gi gl gm gn gp gq gr gs gt gu gw gy hk hm hn hr ht "
    "hu ie il im in iq ir is it je jm jo jp ke kg kh ki km kn kp kr kw ky kz la lb lc li lk lr ls "
    "lt lu lv ly ma mc me mg mh mm mn mo mp mq mr ms mt mu mv mw mx my mz na nc ne nf ng ni nl no "
    "np nr nu nz om pa pe pf pg ph pk pn pr pt pw qa re ro ru rw sa sb sc sd se sg si sk sl sm sn "
    "sr ss st su sv sx sy sz tc td tg th tj tk tl tm tn to tr tt tv tw tz ua ug uk us uy uz va vc "
    "ve vg vi vn vu wf ws ye yt za zm zw "
    "academy accountant africa agency archi army art asia associates auction audio autos baby band "
    "bar bargains beauty beer berlin best bet bid bike bingo bio black blue boats bond boo "
    "boutique builders business buzz cab cafe cam camera camp capital cards care careers cash "
    "casino cat center ceo cfd charity chat cheap christmas church city claims cleaning clinic "
    "clothing coach codes coffee college community company computer construction consulting "
    "contact cool coop coupons courses credit cricket cyou dad dance dating day deals degree "
    "delivery dental design diamonds digital direct directory discount doctor dog domains download "
    "earth eco education energy engineer engineering enterprises equipment estate events exchange "
    "expert express fail faith family fan fans farm fashion finance financial fish fit fitness "
    "flights florist football forum foundation fund fyi gallery game games garden gay gdn gift "
    "gifts gives glass global gold golf graphics gratis green group guide guru hair haus health "
    "healthcare help holdings holiday homes horse host hosting house how inc industries ink "
    "institute insure international investments irish jewelry jobs kim kitchen land lat law lawyer "
    "lease legal lgbt life lighting limited limo llc loan loans lol london love ltd luxury makeup "
    "management market marketing markets mba media meme men menu miami mil mobi moe mom money "
    "monster mortgage motorcycles movie museum network nexus ninja nyc one onion onl ooo page "
    "paris partners parts party pet photo photography photos pics pictures pink pizza place plus "
    "poker press productions promo properties pub quest racing recipes red rehab rent rentals "
    "repair report rest restaurant review reviews rip rocks run sale sbs school science services "
    "sexy shoes shopping show singles ski skin soccer social software solar solutions stream "
    "studio study style supplies supply support surf systems tax taxi team technology tel tennis "
    "tips today tokyo tools tours town toys trade trading training travel tube university uno "
    "ventures vet video villas vision vote voyage wang watch webcam wiki win wine works world wtf "
    "xin xxx yachts yoga zone "
    "\u0440\u0444 \u0440\u0443\u0441 \u0443\u043a\u0440 \u0431\u0435\u043b"
)
