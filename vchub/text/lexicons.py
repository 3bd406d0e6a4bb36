"""Words and abbreviations that CLDR does not provide, by language.

"a|b" lists alternative readings, preferred first. "a/b" is a singular and a plural.
"""

from dataclasses import dataclass, field

NEVER = "(?!)"


def _parse_table(entries: str) -> dict[str, str]:
    return dict(entry.strip().split("=", 1) for entry in entries.split(","))


def _parse_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


@dataclass(frozen=True)
class Lexicon:
    """One language's entries. A rule that needs an empty entry does not apply."""

    range_word: str = ""
    out_of: str = ""
    per: str = ""
    minus: str = ""
    dot: str = ""
    power: str = ""
    symbols: dict[str, str] = field(default_factory=dict)
    hour: str = ""  # Between hours and minutes.
    minute: str = ""
    half_hour: str = ""
    currencies: dict[str, str] = field(default_factory=dict)  # By ISO 4217 code.
    cent: str = "cent"
    cent_link: str = ""  # Between a currency and its cents.
    partitive: str = ""  # Between "millions" or a fraction, and a noun.
    magnitudes: dict[int, str] = field(default_factory=dict)  # By power of ten.
    magnitude_pattern: str = NEVER
    unit_templates: dict[str, str] = field(default_factory=dict)  # Added to CLDR's names.
    denominators: dict[int, str] = field(default_factory=dict)  # Where they are not ordinals.
    half_by_gender: dict[str, str] = field(default_factory=dict)  # Before a noun.
    conjunction: str = ""
    ordinal_suffix: str = NEVER
    titles: dict[str, str] = field(default_factory=dict)  # Their period never ends a sentence.
    abbreviations: dict[str, str] = field(default_factory=dict)
    number_labels: dict[str, str] = field(default_factory=dict)  # Expanded only before a digit.
    code_cues: str = NEVER  # Words after which a number is read digit by digit.
    numbered_nouns: frozenset[str] = frozenset()  # Words that take a Roman numeral.
    monarchs: frozenset[str] = frozenset()
    max_regnal_ordinal: int = 0
    feminine_pattern: str = NEVER  # Matches a whole noun.
    function_words: frozenset[str] = frozenset()  # A number before one counts no noun.


ENGLISH = Lexicon(
    range_word="to|through",
    out_of="out of|of|over",
    per="per",
    minus="minus|negative",
    dot="dot|point",
    power="to the power of|to the",
    symbols=_parse_table(
        "&=and, +=plus, @=at, \u00d7=times|by|x, ÷=divided by, ±=plus or minus, /=slash, "
        "~=about|approximately|around, ≈=approximately, <=less than|is less than, "
        ">=greater than|more than|is greater than, ≤=at most, ≥=at least, #=number, §=section, "
        "_=underscore, -=dash|hyphen"
    )
    | {"=": "equals|is"},
    currencies=_parse_table(
        "USD=dollar/dollars, EUR=euro/euros, GBP=pound/pounds, JPY=yen, INR=rupee/rupees, "
        "BRL=real/reais, KRW=won, RUB=ruble/rubles"
    ),
    cent="cent/cents",
    cent_link="and",
    magnitudes={3: "thousand", 6: "million", 9: "billion", 12: "trillion"},
    magnitude_pattern="thousand|(?:m|b|tr|quadr)illion|lakh|crore",
    unit_templates={
        "mass-kilogram": "{} kilos",
        "temperature-celsius": "{} degrees|{} degrees C",
        "temperature-fahrenheit": "{} degrees|{} degrees F",
        "speed-mile-per-hour": "{} miles an hour",
        "speed-kilometer-per-hour": "{} kilometers an hour",
    },
    denominators={2: "half/halves", 4: "quarter/quarters"},
    conjunction="and",
    ordinal_suffix="st|nd|rd|th",
    titles=_parse_table(
        "Mr=mister, Mrs=missus, Ms=miz, Dr=doctor, Prof=professor, St=saint, Mt=mount, "
        "Rev=reverend, Gen=general, Gov=governor, Sen=senator, Rep=representative, Lt=lieutenant, "
        "Col=colonel, Capt=captain, Sgt=sergeant, Pres=president, Hon=honorable, Ft=fort, "
        "Maj=major, Adm=admiral, Cpl=corporal, Pvt=private, Cmdr=commander, Brig=brigadier, "
        "Det=detective, Supt=superintendent, Insp=inspector, Atty=attorney, Amb=ambassador, "
        "Fr.=father, Msgr=monsignor, Messrs=messers, Asst=assistant, "
        "vs=versus, e.g=for example|E.G, i.e=that is|I.E, approx=approximately, cf=compare"
    ),
    abbreviations=_parse_table(
        "etc=et cetera|etcetera, Jr=junior, Sr=senior, Ph.D=P.H.D|PhD, Inc=incorporated|ink, "
        "Ltd=limited, Corp=corporation, Dept=department, dept=department, Ave=avenue, Rd=road, "
        "Blvd=boulevard, Ln=lane, Hwy=highway, Bros=brothers, govt=government, w/o=without, "
        "Ct.=court, Pl.=place, Sq.=square, Pkwy=parkway, Bldg=building, Co.=company, "
        "Univ=university, Assn=association, Inst.=institute, Intl=international, Esq=esquire, "
        "avg=average, Avg=average, appt=appointment, misc=miscellaneous, incl.=including, "
        "excl.=excluding, qty=quantity, Attn=attention, et al=et al, "
        "AD=A.D, BC=B.C, BCE=B.C.E, C#=C sharp, F#=F sharp, "
        "b/w=between|black and white, b/c=because, 401(k)=four oh one K, 401k=four oh one K, "
        "Tues=Tuesday, Thurs=Thursday,  w/=with, N/A=N.A|not applicable, and/or=and or"
    ),
    number_labels=_parse_table(
        "No.=number, no.=number, Nos.=numbers, p.=page, pp.=pages, Fig.=figure, fig.=figure, "
        "Vol.=volume, vol.=volume, Ch.=chapter, ch.=chapter, Apt.=apartment, apt.=apartment, "
        "Ext.=extension, ext.=extension, Sec.=section, Art.=article, c.=circa, ca.=circa, "
        "est.=established, Est.=established, Tel.=telephone, Ste.=suite, Ste=suite, Rm.=room, "
        "Rm=room, Apt=apartment, Vol=volume, Fig=figure, Ext=extension, ext=extension, "
        "Eq.=equation, Ep.=episode, Rte.=route, Pt.=part, max.=maximum, min.=minimum"
    ),
    code_cues=(
        r"call|dial|ring|zip|code|pin|id|otp|cvv|passcode|extension|ext|phone|mobile|text \w+ to"
    ),
    numbered_nouns=_parse_words(
        "act annex appendix article book bowl chapter class episode grade level mark part phase "
        "psalm scene section stage title type vol volume war"
    ),
    monarchs=_parse_words(
        "albert alexander alfonso anne benedict boniface carlos catherine charles christian "
        "clement constantine david edward elizabeth felipe ferdinand francis frederick george "
        "gregory harald henry innocent isabella ivan james john joseph leo leopold louis mary "
        "napoleon nicholas otto paul peter philip pius ramesses ramses richard robert thomas "
        "urban victor wilhelm william king queen pope emperor tsar"
    ),
    max_regnal_ordinal=39,
)
SPANISH = Lexicon(
    range_word="a",
    out_of="sobre|de",
    per="por|al",
    power="elevado a",
    minus="menos",
    dot="punto",
    symbols=_parse_table(
        "&=y, +=más, @=arroba, \u00d7=por, /=barra, #=número, ~=aproximadamente, -=guion, "
        "_=guion bajo, <=menor que, >=mayor que"
    )
    | {"=": "igual a"},
    hour="y||horas",
    half_hour="y media",
    currencies=_parse_table(
        "USD=dólar/dólares, EUR=euro/euros, GBP=libra/libras, JPY=yen/yenes, BRL=real/reales"
    ),
    cent="céntimo/céntimos|centavo/centavos",
    cent_link="con|y",
    partitive="de",
    magnitudes={3: "mil", 6: "millones", 9: "mil millones", 12: "billones"},
    magnitude_pattern="mil millones|[mb]ill(?:ón|ones)|mil",
    unit_templates={"mass-kilogram": "{} kilos", "temperature-celsius": "{} grados"},
    denominators={2: "medio/medios", 3: "tercio/tercios"},
    half_by_gender={"masculine": "medio", "feminine": "media"},
    conjunction="y",
    ordinal_suffix=r"\.?(?:[ºª]s?|er)",
    titles=_parse_table(
        "Sr=señor, Sra=señora, Srta=señorita, Sres=señores, Dr=doctor, Dra=doctora, Dña=doña, "
        "Prof=profesor, Avda=avenida, Av=avenida, Sta=santa, p. ej=por ejemplo, "
        "aprox=aproximadamente, Lic=licenciado, Ing=ingeniero, Arq=arquitecto, Gral=general, "
        "Profa=profesora, Sto=santo, C/=calle, Pza=plaza"
    ),
    abbreviations=_parse_table(
        "etc=etcétera, Ud=usted, Uds=ustedes, EE. UU=Estados Unidos, EE.UU=Estados Unidos, "
        "a. C=antes de Cristo, d. C=después de Cristo, cda=cucharada, cdas=cucharadas, "
        "cdta=cucharadita, cdtas=cucharaditas, dcha=derecha, izq=izquierda, depto=departamento, "
        "dpto=departamento, Vd=usted, Cía=compañía"
    ),
    number_labels=_parse_table(
        "n.º=número, nº=número, Nº=número, núm.=número, pág.=página, art.=artículo, tel.=teléfono"
    ),
    code_cues="llam[ae]|(?:mi|tu|su) número|teléfono|móvil|celular|código|postal",
    numbered_nouns=_parse_words("siglo siglos capítulo tomo acto parte fase volumen título"),
    monarchs=_parse_words(
        "alfonso benedicto carlos enrique felipe fernando isabel jaime juan juana león luis pablo "
        "pedro pío"
    ),
    max_regnal_ordinal=10,
    feminine_pattern=(
        r"(?!(?:día|mapa|planeta|atleta|poeta|tranvía|idioma|clima|\w*(?:ema|grama)|(?:av|cam|gu)ion)(?:e?s)?$"
        r"|(?:av|cam)ión)(?:\w+(?:as?|ión|iones|[dt]ad(?:es)?|tud(?:es)?|umbres?)|ve(?:z|ces)"
        r"|(?:mujer|flor|red|ley|pared|señal|imagen|imágen)(?:es)?"
        r"|(?:noche|tarde|calle|clase|llave|parte|frase|fuente|nave|madre|serie|mano|foto|moto)s?)"
    ),
    function_words=_parse_words(
        "a al con de del el en entre era es está fue hasta la las los más menos o para por que se "
        "son y contra ayer hoy ahora sin desde sobre como pero"
    ),
)
FRENCH = Lexicon(
    range_word="à",
    out_of="sur",
    per="par",
    power="puissance",
    minus="moins",
    dot="point",
    symbols=_parse_table(
        "&=et, +=plus, @=arobase, \u00d7=fois|sur|par, /=slash, #=numéro, ~=environ, -=tiret, "
        "_=tiret bas, <=inférieur à, >=supérieur à"
    )
    | {"=": "égale"},
    hour="heure/heures",
    half_hour="heures et demie",
    currencies=_parse_table(
        "USD=dollar/dollars, EUR=euro/euros, GBP=livre/livres, JPY=yen/yens, BRL=réal/réaux"
    ),
    cent="centime/centimes",
    cent_link="et",
    partitive="de",
    magnitudes={3: "mille", 6: "millions", 9: "milliards", 12: "billions"},
    magnitude_pattern="milli(?:on|ard)s?|mille",
    unit_templates={
        "mass-kilogram": "{} kilos",
        "temperature-celsius": "{} degrés",
        "speed-kilometer-per-hour": "{} kilomètres heure",
        "concentr-percent": "{} pourcent",
    },
    denominators={2: "demi/demis", 3: "tiers", 4: "quart/quarts"},
    half_by_gender={"masculine": "un demi", "feminine": "une demi"},
    conjunction="et",
    ordinal_suffix="(?:ère|ème|eme|er|re|e|(?<=\\b2)nde?)s?",
    titles=_parse_table(
        "M.=monsieur, MM.=messieurs, Mme=madame, Mmes=mesdames, Mlle=mademoiselle, Dr=docteur, "
        "Pr=professeur, St=saint, Ste=sainte, av.=avenue, bd=boulevard, env.=environ, "
        "p. ex=par exemple, c.-à-d=c'est-à-dire, Mgr=monseigneur, Me=maître, cf=confer"
    ),
    abbreviations=_parse_table(
        "etc=et cetera, av. J.-C=avant Jésus-Christ, apr. J.-C=après Jésus-Christ, "
        "c. à soupe=cuillères à soupe|cuillère à soupe, c. à s=cuillère à soupe, "
        "c. à café=cuillères à café|cuillère à café, "
        "c. à c=cuillère à café"
    ),
    number_labels=_parse_table(
        "n°=numéro, N°=numéro, nº=numéro, p.=page, art.=article, tél.=téléphone"
    ),
    numbered_nouns=_parse_words("acte chapitre livre partie phase scène titre tome volume"),
    monarchs=_parse_words(
        "benoît charles élisabeth françois henri jean léon louis napoléon paul philippe pie"
    ),
    max_regnal_ordinal=1,
    feminine_pattern=(
        r"(?!(?:côté|été|comité|musée|lycée|silence|groupe|centre|incendie)s?$)"
        r"(?:\w+(?:[ts]ion|té|ée|ette|[ae]nce|ure|ie|lle|[aio]ne|nne|ière|se|[nr]de|[nr]te|ute|che)"
        r"|maison|saison|raison|chanson|leçon|nuit|fois|voix|femme|pomme|page|image|plage|place"
        r"|table|chambre|lettre|fenêtre|fleur|couleur|erreur|main|dent|part|clé|rue|langue|pièce"
        r"|équipe|étape|école|boîte|bière|mère|sœur|livre)s?"
    ),
    function_words=_parse_words("à au avec dans de des du en est et le la les ou par pour sur"),
)
ITALIAN = Lexicon(
    range_word="a",
    out_of="su",
    per="al",
    power="elevato a",
    minus="meno",
    dot="punto",
    symbols=_parse_table(
        "&=e, +=più, @=chiocciola, \u00d7=per, /=barra, #=numero, ~=circa, -=trattino, "
        "_=trattino basso, <=minore di, >=maggiore di"
    )
    | {"=": "uguale a"},
    hour="e",
    half_hour="e mezza|e mezzo",
    currencies=_parse_table(
        "USD=dollaro/dollari, EUR=euro, GBP=sterlina/sterline, JPY=yen, BRL=real"
    ),
    cent="centesimo/centesimi",
    cent_link="e",
    partitive="di",
    magnitudes={3: "mila", 6: "milioni", 9: "miliardi", 12: "bilioni"},
    magnitude_pattern="milion[ei]|miliard[oi]|mila",
    unit_templates={
        "mass-kilogram": "{} chili",
        "temperature-celsius": "{} gradi",
        "concentr-percent": "{} per cento",
    },
    denominators={2: "mezzo/mezzi"},
    half_by_gender={"masculine": "mezzo", "feminine": "mezza"},
    conjunction="e",
    ordinal_suffix="[ºª]",
    titles=_parse_table(
        "Sig=signor, Sig.ra=signora, Dott=dottor, Dott.ssa=dottoressa, Dr=dottor, Prof=professor, "
        "Prof.ssa=professoressa, Avv=avvocato, Ing=ingegner, On.=onorevole, ad es=ad esempio"
    ),
    abbreviations=_parse_table(
        "ecc=eccetera, a.C=avanti Cristo, d.C=dopo Cristo, P.zza=piazza, p.zza=piazza, V.le=viale"
    ),
    number_labels=_parse_table(
        "n.=numero, n°=numero, nº=numero, pag.=pagina, art.=articolo, tel.=telefono"
    ),
    code_cues="codice|mio numero|cap|chiama|telefono|cellulare",
    numbered_nouns=_parse_words("atto canto capitolo libro parte secolo titolo volume"),
    monarchs=_parse_words(
        "benedetto carlo elisabetta emanuele enrico federico giovanni leone luigi paolo pio umberto"
    ),
    max_regnal_ordinal=39,
    feminine_pattern=(
        r"(?!\w*(?:ema|gramma)$|pianeta|clima|poeta)"
        r"(?:\w+(?:a|tà|[zsg]ione|trice)|notte|chiave|classe|parte|madre|mano|foto|moto|nave|frase)"
    ),
    function_words=_parse_words("a al con da del di e è era il in la o per su"),
)
PORTUGUESE = Lexicon(
    range_word="a",
    out_of="de",
    per="por",
    power="elevado a",
    minus="menos",
    dot="ponto",
    symbols=_parse_table(
        "&=e, +=mais, @=arroba, \u00d7=vezes|por|a, /=barra, #=número, ~=cerca de, -=hífen, "
        "_=sublinhado, <=menor que, >=maior que"
    )
    | {"=": "igual a"},
    hour="e|horas e",
    minute="minutos",
    half_hour="e meia",
    currencies=_parse_table(
        "USD=dólar/dólares, EUR=euro/euros, GBP=libra/libras, JPY=iene/ienes, BRL=real/reais"
    ),
    cent="centavo/centavos|cêntimo/cêntimos",
    cent_link="e",
    partitive="de",
    magnitudes={3: "mil", 6: "milhões", 9: "bilhões", 12: "trilhões"},
    magnitude_pattern="(?:m|b|tr)ilh(?:ão|ões)|mil",
    unit_templates={"mass-kilogram": "{} quilos", "temperature-celsius": "{} graus"},
    denominators={2: "meio/meios", 3: "terço/terços"},
    half_by_gender={"masculine": "meio", "feminine": "meia"},
    conjunction="e",
    ordinal_suffix=r"\.?[ºª]s?",
    titles=_parse_table(
        "Sr=senhor, Sra=senhora, Srta=senhorita, Dr=doutor, Dra=doutora, Prof=professor, "
        "Profa=professora, Av=avenida, Sta=santa, p. ex=por exemplo, aprox=aproximadamente, "
        "Prof.ª=professora, Sr.ª=senhora, Dr.ª=doutora, Eng=engenheiro, Sto=santo"
    ),
    abbreviations=_parse_table(
        "etc=et cetera, a.C=antes de Cristo, d.C=depois de Cristo, Ltda=limitada"
    ),
    number_labels=_parse_table(
        "n.º=número, nº=número, Nº=número, pág.=página, art.=artigo, tel.=telefone, "
        "apto.=apartamento, ap.=apartamento"
    ),
    code_cues="ligue|meu número|telefone|celular|código|cep",
    numbered_nouns=_parse_words("ato capítulo fase parte século séculos título tomo volume"),
    monarchs=_parse_words(
        "afonso bento carlos elizabeth henrique isabel joão leão luís manuel maria paulo pedro pio"
    ),
    max_regnal_ordinal=10,
    feminine_pattern=(
        r"(?!(?:dia|mapa|planeta|atleta|poeta|idioma|clima|(?:art|tur|motor|dent)ista|\w*(?:ema|grama))s?$|coraç)"
        r"(?:\w+(?:[aã]s?|[çs](?:ão|ões)|dades?|gem|gens)|(?:vez|mulher|flor|cor)(?:es)?"
        r"|(?:noite|tarde|chave|parte|frase|mãe|mão|foto|moto|ponte|árvore|lei)s?)"
    ),
    function_words=_parse_words("a ao com da de do e é em era está foi na no o ou para por que"),
)
LEXICONS = {
    "en": ENGLISH,
    "es": SPANISH,
    "fr": FRENCH,
    "it": ITALIAN,
    "pt": PORTUGUESE,
    # The rest are only scored, never synthesized.
    "de": Lexicon(
        range_word="bis|zu",
        minus="minus",
        hour="Uhr",
        symbols={"&": "und", "+": "plus"},
        magnitude_pattern="Million(?:en)?|Milliarden?",
        unit_templates={"temperature-celsius": "{} Grad"},
        titles=_parse_table("Dr=Doktor, z. B=zum Beispiel, z.B=zum Beispiel, ca=circa"),
        abbreviations=_parse_table("usw=und so weiter, bzw=beziehungsweise"),
        number_labels={"Nr.": "Nummer"},
    ),
    "nl": Lexicon(range_word="tot", minus="min", hour="uur", magnitude_pattern="milj(?:oen|ard)"),
    "ja": Lexicon(
        range_word="から",
        hour="時",
        minute="分",
        half_hour="時半",
        currencies={"USD": "ドル", "GBP": "ポンド", "JPY": "円"},
    ),
    "ko": Lexicon(
        hour="시", minute="분", half_hour="시 반", unit_templates={"concentr-percent": "{} 퍼센트"}
    ),
    "zh": Lexicon(
        range_word="到|至",
        minus="负|零下",
        hour="点",
        minute="分",
        half_hour="点半",
        currencies={"JPY": "元|日元"},
        unit_templates={"concentr-percent": "百分之 {}", "temperature-celsius": "{} 度"},
    ),
}
LEXICONS["yue"] = LEXICONS["zh"]
