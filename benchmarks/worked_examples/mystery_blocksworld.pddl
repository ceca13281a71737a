(define (problem example) (:domain mystery-4ops)
(:objects p q r)
(:init
; object p craves object q
(craves p q)
; harmony
(harmony)
; planet object q
(planet q)
; planet object r
(planet r)
; province object p
(province p)
; province object r
(province r)
)
(:goal (and
; My goal is that object q craves object r
(craves q r)
; object r craves object p
(craves r p)
)))
